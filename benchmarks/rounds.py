"""Empty rounds of the angiography model: open, encrypt, decrypt, seal, send and add."""

import statistics
import sys

from benchmarks.federation import MB, bench, peak_memory
from site_agent.training import build_model
from tasks.registry import load_task

SITES = (3, 10, 25, 50)


def measure(sites: int, parameters: int) -> None:
    rounds = 20 if sites < 10 else 6
    with bench("angiography", sites) as running:
        running.run(rounds=1, local_epochs=0, evaluate_every=0)

        def work() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in running.coordinator_side())

        before = work()
        report = running.run(rounds=rounds, local_epochs=0, evaluate_every=0)
        per_update = (work() - before) / rounds / sites
        memory = sum(map(peak_memory, running.processes().values()))
    seconds = statistics.median(row.seconds for row in report.rounds)
    wire = report.rounds[0].upload_bytes / parameters
    print(
        f"{sites:5} {seconds:7.2f} s {per_update * 1000:17.0f} ms {wire:18.3f} {memory / MB:11.0f} MB"
    )


def main() -> None:
    model = build_model(load_task({"task": "angiography"}))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    print("sites     round   coordinator CPU/site  bytes a parameter  all processes")
    for sites in map(int, sys.argv[1:] or SITES):
        measure(sites, parameters)


if __name__ == "__main__":
    main()
