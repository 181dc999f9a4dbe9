"""Large models, long jobs, large data sets and a restart. Name some of them, or none for all."""

import sys
import tempfile
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from benchmarks.support.federation import MB, Bench, bench, peak_memory, training_frames
from fedmore.system.logs import read_log


def large_model() -> None:
    for sites in (3, 10):
        _weigh(sites, millions=30, rounds=2, more_order=2)


def huge_update() -> None:
    _weigh(2, millions=135, rounds=1, more_order=4)


def _weigh(sites: int, **settings: int) -> None:
    with bench("ballast", sites) as running:
        last = running.run(**settings).rounds[-1]
        memory = sum(map(peak_memory, running.coordinator_side()))
    print(
        f"{settings['millions']}M parameters, {sites} sites: uploads of "
        f"{last.upload_bytes / 2**30:.2f} GiB, a round of {last.seconds:.0f} s, "
        f"coordinator and SuperLink {memory / MB:.0f} MB at their peaks"
    )


def many_rounds() -> None:
    marks = [100, 400, 700, 990]
    print("By round: each process's resident MB / open files, then MB on disk")
    with bench("angiography", 3) as running:
        for report in running.follow(rounds=1000, local_epochs=0, evaluate_every=10):
            if marks and report.status.rounds_done >= marks[0]:
                print(f"{marks.pop(0):5}  {_usage(running)}", flush=True)


def _usage(running: Bench) -> str:
    used = [
        f"{name} {process.memory_info().rss / MB:.0f}/{process.num_fds()}"
        for name, process in running.processes().items()
    ]
    for name in ("coordinator", min(running.federation.sites)):
        used.append(f"{name} disk {_size(running.federation.folder / name) / MB:.1f}")
    return "  ".join(used)


def _size(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        # Files of the round under way come and go.
        if path.parent.name != "spool" and path.suffix != ".partial":
            with suppress(FileNotFoundError):
                total += path.stat().st_size
    return total


def large_data() -> None:
    for frames in (300, 3000):
        with tempfile.TemporaryDirectory() as name:
            data = training_frames(Path(name), frames)
            with bench("angiography", 2, data) as running:
                running.run(rounds=1)
                memory = peak_memory(running.processes()["site-01"])
        print(f"{frames} frames at a site: its agent peaks at {memory / MB:.0f} MB")


def restart() -> None:
    with bench("angiography", 3) as running:
        running.run(rounds=1)
        federation = running.federation
        name, site = next(iter(federation.sites.items()))
        running.processes()[name].kill()
        job = running.submit(rounds=1)
        began = time.time()
        federation.start_agents([name])
        list(running.operator.follow(job))
        trained = [entry for entry in read_log(site.log_file) if entry["event"] == "trained"]
    seconds = datetime.fromisoformat(trained[-1]["time"]).timestamp() - began
    print(f"A killed site has trained again {seconds:.1f} s after its agent was started")


if __name__ == "__main__":
    known = (large_model, huge_update, many_rounds, large_data, restart)
    parts = {part.__name__: part for part in known}
    for wanted in sys.argv[1:] or parts:
        parts[wanted]()
