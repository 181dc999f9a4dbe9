"""The workflow of a description: a few sealed sums, with which each site then compares itself."""

from collections.abc import Collection

from coordinator.home import CoordinatorHome
from coordinator.rounds.participants import Participants
from coordinator.rounds.sums import Sums
from coordinator.store.results import Results
from fedmore.protocol.description import Description, Disagreement
from fedmore.protocol.messages import DESCRIBING_SUMS, Compare, Compared, Describe, Uploaded
from fedmore.protocol.status import Contributor, Coverage


def describe(participants: Participants, home: CoordinatorHome, sums: Sums) -> None:
    """All its sums are over the same sites, so it starts again if one of them drops out."""
    while True:
        ready = participants.wait_for_quorum()
        sites, sealed = _gather(participants, sums, ready)
        if description := sites and _compare(participants, sites, sealed):
            break
    absent = sorted(set(participants.members()) - set(sites))
    Results(home.database, participants.job).finish_description(
        description,
        Coverage(sites=sites, gaps={s: participants.why_absent(s, s in ready) for s in absent}),
        {site: Contributor.model_validate(ready[site], from_attributes=True) for site in sites},
        synthetic=any(ready[site].synthetic for site in sites),
    )


def _gather(
    participants: Participants, sums: Sums, ready: Collection[str]
) -> tuple[list[str], list[bytes]]:
    sites, sealed, needed = list(ready), list[bytes](), participants.quorum
    while sites and len(sealed) < DESCRIBING_SUMS:
        instructions = {site: participants.instruct(Describe, sums=sealed) for site in sites}
        with sums.gather(participants, "describing data", instructions, Uploaded, needed) as found:
            sites = list(found.uploads) if len(found.uploads) >= needed else []
            sealed += [sums.inbox.sum_of(found.uploads.values())] if sites else []
        needed = len(sites)
    return sites, sealed


def _compare(
    participants: Participants, sites: list[str], sealed: list[bytes]
) -> Description | None:
    instructions = {
        s: participants.instruct(Compare, sums=sealed, publisher=sites[0]) for s in sites
    }
    answers = participants.ask("comparing sites", instructions, Compared, participants.until(0))
    if len(answers) < len(sites) or not (figures := answers[sites[0]].figures):
        return None
    each = ((site, oddity) for site in sites for oddity in answers[site].oddities)
    return Description(
        **dict(figures), disagreements=[Disagreement(site=site, **dict(o)) for site, o in each]
    )
