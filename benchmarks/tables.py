"""Large synthetic tables: each command's CPU beside `pandas.read_csv`, its memory, and a round."""

import contextlib
import io
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks.support.federation import MB, peak_memory
from fedmore.cli.main import app
from fedmore.simulation import simulate
from site_agent.policy.snapshots import Snapshot
from site_agent.storage.records import Digests
from site_agent.storage.samples import Dataset
from site_agent.storage.vault import Vault
from tasks.registry import load_task

ROWS = 100_000


def write_table(path: Path, rows: int, columns: int) -> Path:
    """Measurements with two decimals and 5% missing. Every tenth column is a category."""
    random = np.random.default_rng(0)
    values = random.normal(50, 10, (rows, columns)).round(2)
    label = random.logistic(size=rows) < (values[:, 1] - values[:, 2]) / 10 - 2
    values[random.random(values.shape) < 0.05] = np.nan
    table = pd.DataFrame(values).add_prefix("lab_")
    for name in table.columns[::10]:
        table[name] = random.choice(["low", "normal", "high"], rows)
    table.assign(label=label.astype(int)).to_csv(path, index=False)
    return path


def command(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        app(list(map(str, arguments)), standalone_mode=False)


def prepare(table: Path, settings: dict[str, object], offer: object, folder: Path) -> None:
    """As a site does for a job."""
    task, vault = load_task(settings), Vault.create(folder / "vault", folder / "vault.key")
    catalogue = task.scan_offered(table, offer).split_under(b"secret")  # type: ignore[arg-type]
    snapshot = partial(Snapshot.take, catalogue, b"secret", Digests(vault, "risk"))
    Dataset.prepare(vault, task, catalogue, lambda: snapshot().digest)


def _measure(work: Callable[[], object]) -> tuple[float, int]:
    load_task({"task": "risk"})
    began = time.process_time()
    work()
    return time.process_time() - began, peak_memory(psutil.Process())


def measured(work: Callable[[], object]) -> tuple[float, int]:
    """In a new process: the seconds of CPU after its imports, and its peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure, work).result()


def read_with_pandas(table: Path) -> None:
    pd.read_csv(table)


def main(folder: Path, rows: int) -> None:
    wide, few = (write_table(folder / f"{n}.csv", n, 300) for n in (rows, 600))
    model = simulate("risk", data=few, settings={"rounds": 1}, out=folder / "few").model
    settings = {"task": "risk"} | load_task({"task": "risk"}).infer_settings([few])
    offer = load_task(settings).make_offer(few, (), 10)
    works = {
        "pandas.read_csv": partial(read_with_pandas, wide),
        "data check": partial(command, "data", "check", "risk", wide),
        "preparation": partial(prepare, wide, settings, offer, folder),
        "predict": partial(command, "predict", model, wide),
        "predict --csv": partial(command, "predict", model, wide, "--csv"),
    }
    print(f"{rows:,} rows of 300 columns, {wide.stat().st_size / MB:.0f} MB")
    results = {name: measured(work) for name, work in works.items()}
    for name, (seconds, memory) in results.items():
        ratio = seconds / results["pandas.read_csv"][0]
        print(f"{name}: {seconds:.1f} s, {ratio:.1f} times pandas; {memory / MB:.0f} MB")
    narrow = write_table(folder / "narrow.csv", rows, 13)
    result = simulate("risk", data=narrow, settings={"rounds": 7}, out=folder / "narrow")
    seconds = statistics.median(row.seconds for row in result.rounds)
    print(f"{rows:,} rows of 13 columns at three sites: a round of {seconds:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if sys.argv[1:] else ROWS)
