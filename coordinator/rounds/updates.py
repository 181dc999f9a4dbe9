"""One round: ask the sites for their updates, and choose those that make a sum. It needs no key."""

from collections.abc import Collection, Mapping

from coordinator.rounds.participants import Participants
from coordinator.rounds.ports import UNINTELLIGIBLE, Inbox
from coordinator.rounds.quorum import holds_enough, in_agreement, largest_group
from fedmore.protocol.messages import Contribute, Instruction, Ready, Uploaded
from fedmore.protocol.settings import Aggregate


def invite(
    participants: Participants,
    sites: Mapping[str, Ready],
    kind: type[Contribute],
    **fields: Aggregate,
) -> dict[str, Instruction]:
    counts = {site: ready.count for site, ready in sites.items()}
    return {site: participants.instruct(kind, counts=counts, **fields) for site in sites}


def collect_updates(
    participants: Participants,
    inbox: Inbox,
    doing: str,
    sites: Mapping[str, Ready],
    instructions: Mapping[str, Instruction],
) -> list[str]:
    """The sites whose uploads are to be added; or none, short of a quorum."""
    samples = {site: ready.samples for site, ready in sites.items()}

    def well_formed(answered: Collection[str]) -> list[str]:
        sizes = {s: size for s in answered if (size := inbox.word_count(instructions[s].ticket))}
        return in_agreement(sizes)

    def usable(answered: Collection[str]) -> list[str]:
        whole = {site: sites[site].min_sites for site in well_formed(answered)}
        is_mean = len(sites) > 1
        group = largest_group(whole, participants.quorum) if is_mean else list(whole)
        return group if holds_enough(group, samples) else []

    answered = participants.ask(doing, instructions, Uploaded, enough=usable)
    for site in answered.keys() - set(well_formed(answered)):
        participants.decline(site, UNINTELLIGIBLE)
    return usable(answered)
