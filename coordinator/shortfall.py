"""Telling the operator why a job waits."""

from collections.abc import Collection, Mapping, Sequence

from fedmore.messages import Ready
from fedmore.status import list_sites


def describe_shortfall(
    quorum: int,
    members: Sequence[str],
    ready: Mapping[str, Ready],
    *,
    connected: Collection[str],
    refusing: Collection[str],
    only_evaluating: Collection[str],
    open_to_all: bool,
) -> str:
    idle = sorted(site for site in members if site in only_evaluating)
    wanted = [site for site in members if site not in idle]
    needed, demands = quorum, []
    if len(ready) >= needed:
        minimums = {s: r.min_sites for s, r in ready.items() if r.min_sites > len(ready)}
        needed = min(minimums.values(), default=needed)
        demands = [f"min_sites is {needed} or more at {list_sites(sorted(minimums))}"]
    declining = [site for site in wanted if site in refusing and site in connected]
    absent = [site for site in wanted if site not in connected]
    available = len(wanted) - len(absent) - len(declining)
    groups = {"only evaluating": idle, "not connected": absent, "declining": declining}
    clauses = [f"needs {needed} site{'s' * (needed > 1)} and has {available}", *demands]
    clauses += [f"{label}: {list_sites(sites)}" for label, sites in groups.items() if sites]
    clauses += ["invite more sites"] if len(wanted) < needed and open_to_all else []
    return "; ".join(clauses)
