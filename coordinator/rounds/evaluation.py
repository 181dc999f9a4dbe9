"""Evaluating a model: sites seal their totals, and one of them publishes the figures of the sum."""

from collections.abc import Collection, Mapping

from coordinator.rounds.participants import Participants
from coordinator.rounds.ports import UNINTELLIGIBLE
from coordinator.rounds.quorum import in_agreement, largest_group
from fedmore.errors import DamagedError
from fedmore.protocol.figures import Figures
from fedmore.protocol.messages import (
    Evaluated,
    Instruction,
    Publish,
    Published,
    SealedTotals,
)
from fedmore.protocol.sealed import Sealed, add_in_memory
from fedmore.protocol.status import Coverage, Result

Answers = dict[str, Evaluated]


def ask_for_totals(
    participants: Participants,
    doing: str,
    instructions: Mapping[str, Instruction],
    needed: int,
    rounds: int = 1,
) -> Answers:
    """Totals that do not fit the others' are no answer."""
    answers = participants.ask(
        doing, instructions, Evaluated, lambda answered: len(answered) >= needed, rounds
    )
    sent = {site: answer.totals for site, answer in answers.items() if answer.totals}
    forms = {site: (totals.form, size) for site, totals in sent.items() if (size := _size(totals))}
    for site in sent.keys() - set(in_agreement(forms)):
        participants.decline(site, UNINTELLIGIBLE)
        del answers[site]
    return answers


def pooled_result(
    participants: Participants, model: str, answers: Answers, wanted: Collection[str]
) -> Result:
    """`wanted` are the sites that the figures should cover. Each that they do not is a gap."""
    sent = {site: answer.totals for site, answer in answers.items() if answer.totals}
    group = largest_group({site: totals.min_sites for site, totals in sent.items()}, quorum=1)
    by_site = {site: answers[site].figures for site in sorted(sent)}
    if len(group) == 1 and (own := by_site[group[0]]):
        overall: Figures | None = own
    else:
        overall = _publish(participants, {site: sent[site] for site in group})

    def why(site: str) -> str:
        if site in group:
            return "No site could open the sum of the totals."
        if site in sent:
            fewest = sent[site].min_sites
            return f"It joins only sums of {fewest} sites or more (share_site_figures)."
        return (
            answers[site].withheld
            if site in answers
            else participants.why_absent(site, was_asked=True)
        )

    covered = group if overall else []
    return Result(
        model=model,
        overall=overall,
        coverage=Coverage(
            sites=covered, gaps={site: why(site) for site in sorted(set(wanted) - set(covered))}
        ),
        by_site={site: figures for site, figures in by_site.items() if figures},
        snapshots={site: answers[site].snapshot for site in sorted(answers)},
    )


def lacks_its_sum(result: Result, answers: Answers) -> bool:
    """Whether no site published a sum that could be opened, so that it is worth asking again."""
    minimums = {site: answer.totals.min_sites for site, answer in answers.items() if answer.totals}
    return not result.overall and bool(largest_group(minimums, quorum=1))


def _publish(participants: Participants, sent: Mapping[str, SealedTotals]) -> Figures | None:
    """Any site in the sum can, so the next is asked if one does not."""
    for site, totals in sent.items():
        content = add_in_memory(each.content for each in sent.values())
        instruction = participants.instruct(Publish, form=totals.form, totals=content)
        if answers := participants.ask(
            "publishing figures", {site: instruction}, Published, lambda _: True
        ):
            return answers[site].figures
    return None


def _size(totals: SealedTotals) -> int:
    try:
        sealed = Sealed.from_bytes(totals.content)
    except DamagedError:
        return 0
    return len(sealed.words) if len(sealed.receipts) == 1 else 0
