"""Evaluating a model: sites seal their totals, and one of them publishes the figures of the sum."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from coordinator.rounds.participants import Participants
from coordinator.rounds.sums import Sums
from fedmore.protocol.figures import Figures
from fedmore.protocol.messages import Evaluated, Instruction, Publish, Published
from fedmore.protocol.status import Coverage, Result


@dataclass(frozen=True)
class Evaluation:
    answers: dict[str, Evaluated]
    group: list[str]
    sealed_sum: bytes


def ask_for_totals(
    participants: Participants,
    sums: Sums,
    doing: str,
    instructions: Mapping[str, Instruction],
    needed: int,
    rounds: int = 1,
) -> Evaluation:
    with sums.gather(participants, doing, instructions, Evaluated, needed, rounds=rounds) as found:
        sealed_sum = sums.inbox.sum_of(found.uploads.values()) if found.uploads else b""
    return Evaluation(found.answers, list(found.uploads), sealed_sum)


def pooled_result(
    participants: Participants, model: str, evaluation: Evaluation, wanted: Collection[str]
) -> Result:
    """`wanted` are the sites that the figures should cover. Each that they do not is a gap."""
    answers, group = evaluation.answers, evaluation.group
    by_site = {site: figures for site in sorted(answers) if (figures := answers[site].figures)}
    if group:
        overall = _publish(participants, evaluation)
    else:
        # One site's totals are never sealed alone, since its own figures say as much.
        group = list(by_site) if len(by_site) == 1 else []
        overall = by_site[group[0]] if group else None

    def why(site: str) -> str:
        if site in group:
            return "No site could open the sum of the totals."
        if site not in answers:
            return participants.why_absent(site, was_asked=True)
        if not (totals := answers[site].totals):
            return answers[site].withheld
        if totals.min_sites > len(group) + 1:
            return f"It joins only sums of {totals.min_sites} sites or more (share_site_figures)."
        return "Its totals came too late for the sum."

    covered = group if overall else []
    return Result(
        model=model,
        overall=overall,
        coverage=Coverage(
            sites=covered, gaps={site: why(site) for site in sorted(set(wanted) - set(covered))}
        ),
        by_site=by_site,
        snapshots={site: answers[site].snapshot for site in sorted(answers)},
    )


def lacks_its_sum(result: Result, evaluation: Evaluation) -> bool:
    """Whether no site published a sum that could have been, so that it is worth asking again."""
    return not result.overall and bool(evaluation.group or len(result.by_site) > 1)


def _publish(participants: Participants, evaluation: Evaluation) -> Figures | None:
    """Any site in the sum can, so the next is asked if one does not."""
    for site, answer in sorted(evaluation.answers.items()):
        if site in evaluation.group and answer.totals:
            form, content = answer.totals.form, evaluation.sealed_sum
            instructions = {site: participants.instruct(Publish, form=form, totals=content)}
            awaited = participants.until(0)
            if answers := participants.ask("publishing figures", instructions, Published, awaited):
                return answers[site].figures
    return None
