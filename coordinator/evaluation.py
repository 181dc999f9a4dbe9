"""Asking sites for totals: in the course of a job, or later at an operator's request."""

from collections.abc import Collection, Mapping

from coordinator.flower.courier import UNINTELLIGIBLE
from coordinator.parts import Parts
from coordinator.quorum import in_agreement
from coordinator.store.results import Results
from coordinator.team import JobFailedError, Team
from fedmore.messages import Evaluate, Evaluated, Instruction
from fedmore.status import FEDERATED, Evaluation, Result
from fedmore.totals import Totals

WITHHELD = "It has too few samples to report on (min_samples)."

Answers = dict[str, Totals | None]


def ask_for_totals(
    team: Team, doing: str, instructions: Mapping[str, Instruction], needed: int, rounds: int = 1
) -> Answers:
    """None for a site that withholds them. Totals that do not fit the others' are no answer."""
    replies = team.ask(
        doing, instructions, Evaluated, lambda answered: len(answered) >= needed, rounds
    )
    forms = {site: reply.totals.form for site, reply in replies.items() if reply.totals}
    for site in forms.keys() - set(in_agreement(forms)):
        team.decline(site, UNINTELLIGIBLE)
        del replies[site]
    return {site: reply.totals for site, reply in replies.items()}


def as_results(team: Team, model: str, answers: Answers, sites: Collection[str]) -> list[Result]:
    def reason(site: str) -> str:
        return WITHHELD if site in answers else team.why_absent(site, was_asked=True)

    return [
        Result(model=model, site=site, totals=totals, reason="" if totals else reason(site))
        for site, totals in ((site, answers.get(site)) for site in sorted(sites))
    ]


def evaluate_on_request(parts: Parts, team: Team, job: str, request: Evaluation) -> None:
    doing = f"evaluating round {request.aggregate.round} of {request.job} on {request.split} data"
    while True:
        sites = team.muster(to_train=False)
        fields = {"aggregate": request.aggregate, "split": request.split, "scheduled": False}
        instructions = {site: team.instruct(Evaluate, **fields) for site in sites}
        answers = ask_for_totals(team, doing, instructions, team.quorum)
        if team.rejects_aggregate(sites):
            raise JobFailedError("Sites rejected the aggregate. Restore it from a backup.")
        if len(answers) >= team.quorum:
            results = as_results(team, FEDERATED, answers, team.members())
            synthetic = any(sites[site].synthetic for site in answers)
            return Results(parts.home.database, job).finish_evaluation(results, synthetic)
