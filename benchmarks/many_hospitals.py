"""Each of the eICU demo's 186 hospitals as a site. Give the folder that has its CSV files."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.support.federation import MB, peak_memory
from fedmore.simulation.federation import LocalFederation
from fedmore.simulation.run import run_job
from fedmore.system.address import free_loopback_address
from site_agent.settings import DataSource
from tasks.registry import load_task_for

MEASURED = ["intubated", "eyes", "motor", "verbal", "heartrate", "meanbp", "respiratoryrate", "bun"]


def write_hospitals(source: Path, folder: Path) -> list[Path]:
    """Each stay's age and first day, and whether it ended in death."""
    stays = pd.read_csv(source / "patient.csv").dropna(subset="hospitaldischargestatus")
    first_day = pd.read_csv(source / "apacheapsvar.csv", na_values=["-1"])
    table = stays.merge(first_day, "left", "patientunitstayid").assign(
        age=lambda rows: pd.to_numeric(rows["age"].replace("> 89", "90")),
        label=lambda rows: (rows["hospitaldischargestatus"] == "Expired").astype(int),
    )
    for hospital, rows in table.groupby("hospitalid"):
        own = rows[["uniquepid", "age", *MEASURED, "label"]]
        own.to_csv(folder / f"hospital-{hospital}.csv", index=False)
    return sorted(folder.glob("*.csv"))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        paths = write_hospitals(Path(sys.argv[1]), folder := Path(name))
        values = {"task": "risk", "columns": ["age", *MEASURED], "quorum": len(paths)}
        task = load_task_for(values | {"rounds": 6, "evaluate_every": 0}, paths)
        shares = {path.stem: DataSource(path=path) for path in paths}
        federation = LocalFederation(folder, forks=True)
        with federation.running(free_loopback_address(), "risk", shares) as operator:
            federation.offer_for(task)
            began = time.monotonic()
            record = run_job(federation, operator, task.settings, lambda _: None)
            coordinator = psutil.Process(federation.children["coordinator"].pid)
            memory = sum(map(peak_memory, [coordinator, *coordinator.children()]))
            seconds = time.monotonic() - began
    test = record.status.test or {}
    print(
        f"{len(record.rounds[-1].sites)} sites: the job takes {seconds:.0f} s, and a round "
        f"{statistics.median(row.seconds for row in record.rounds):.1f} s; coordinator and "
        f"SuperLink {memory / MB:.0f} MB at their peaks; AUC {test['auc']:.3f} on "
        f"{test['samples']} stays at {test['reporting_sites']} sites"
    )


if __name__ == "__main__":
    main()
