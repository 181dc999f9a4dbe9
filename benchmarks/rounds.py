"""Empty rounds of the angiography model: open, encrypt, decrypt, seal, send and add."""

import statistics
import sys

from benchmarks.support.federation import MB, bench, peak_memory
from benchmarks.support.networks import TABLE_5_5
from site_agent.training.trainer import build_model
from tasks.registry import load_task

SITES = (3, 10, 25, 50)


def measure(sites: int, parameters: int) -> None:
    rounds = 30 if sites < 10 else 7
    work_by_round: dict[int, float] = {}
    with bench("angiography", sites) as running:
        coordinator_side = running.coordinator_side()
        for report in running.follow(pause=0.25, rounds=rounds, local_epochs=0, evaluate_every=0):
            work = sum(sum(process.cpu_times()[:2]) for process in coordinator_side)
            work_by_round.setdefault(report.status.rounds_done, work)
        at_coordinator = sum(map(peak_memory, coordinator_side))
        in_all = sum(map(peak_memory, running.processes().values()))
    first = min(work_by_round.keys() - {0})
    per_update = (work_by_round[rounds] - work_by_round[first]) / (rounds - first) / sites
    print(
        f"{sites} sites: a round of {statistics.median(r.seconds for r in report.rounds):.2f} s, "
        f"{report.rounds[0].upload_bytes / parameters:.3f} bytes a parameter; "
        f"coordinator and SuperLink {per_update * 1000:.0f} ms of CPU a site and "
        f"{at_coordinator / MB:.0f} MB; all processes {in_all / MB:.0f} MB"
    )


def main() -> None:
    model = build_model(load_task(TABLE_5_5))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    for sites in map(int, sys.argv[1:] or SITES):
        measure(sites, parameters)


if __name__ == "__main__":
    main()
