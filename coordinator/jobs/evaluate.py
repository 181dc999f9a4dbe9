"""The workflow of a later evaluation: one kept model, scored again."""

from coordinator.home import CoordinatorHome
from coordinator.rounds.evaluation import ask_for_totals, lacks_its_sum, pooled_result
from coordinator.rounds.participants import Participants, Terms
from coordinator.rounds.ports import JobFailedError
from coordinator.rounds.sums import Sums
from coordinator.store.results import Results
from coordinator.store.schema import JobRow
from fedmore.protocol.messages import Evaluate, LaterEvaluation
from fedmore.protocol.settings import JobSettings
from fedmore.protocol.status import FEDERATED, Evaluation


def evaluation_terms(job: JobRow) -> Terms:
    """Every site that is named is waited for."""
    request = Evaluation.model_validate(job.evaluation)
    return Terms(
        job=request.job,
        settings=JobSettings.model_validate(job.settings),
        asked_by=job.submitted_by,
        quorum=len(set(request.sites)) or 1,
        admits=job.admits,
        has_aggregate=True,
        later=LaterEvaluation(name=job.name, purpose=request.purpose),
    )


def evaluate(job: JobRow, participants: Participants, home: CoordinatorHome, sums: Sums) -> None:
    request = Evaluation.model_validate(job.evaluation)
    doing = f"evaluating round {request.aggregate.round} of {request.job} on {request.split} data"
    everyone = list(filter(participants.settings.admits, home.members.sites()))
    while True:
        sites = participants.wait_for_quorum(to_train=False)
        fields = {"aggregate": request.aggregate, "split": request.split}
        instructions = {site: participants.instruct(Evaluate, **fields) for site in sites}
        totals = ask_for_totals(participants, sums, doing, instructions, participants.quorum)
        if participants.rejects_aggregate(sites):
            raise JobFailedError("Sites rejected the aggregate. Restore it from a backup.")
        if len(totals.answers) >= participants.quorum:
            wanted = {*participants.members(), *everyone}
            result = pooled_result(participants, FEDERATED, totals, wanted)
            if not lacks_its_sum(result, totals):
                synthetic = any(sites[site].synthetic for site in totals.answers)
                return Results(home.database, job.name).finish_evaluation(result, synthetic)
