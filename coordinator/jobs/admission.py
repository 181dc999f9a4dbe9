"""What the coordinator requires of work before it is queued."""

from collections.abc import Collection

from coordinator.home import CoordinatorHome
from coordinator.store.history import History
from coordinator.store.schema import JobRow, RoundRow
from fedmore.errors import FedmoreError
from fedmore.protocol.settings import JobSettings
from fedmore.protocol.status import Evaluation, EvaluationRequest, State


def admit_job(home: CoordinatorHome, settings: JobSettings) -> JobSettings:
    """With the aggregate that it starts from named, if there is one, and the jobs behind that."""
    _require_enrolled(home, "sites", settings.sites)
    _require_enrolled(home, "evaluation_sites", settings.evaluation_sites)
    if settings.folds > 1 and not settings.fold:
        raise FedmoreError("fold: say which of the folds this job tests on.")
    if settings.first_rounds:
        raise FedmoreError("first_rounds follows from 'fedmore job extend'. Leave it out.")
    if not settings.start_from:
        if settings.start_aggregate or settings.ancestors:
            raise FedmoreError("start_aggregate and ancestors follow from start_from. Give that.")
        return settings
    earlier = home.jobs.get(settings.start_from)
    if (task := earlier.settings["task"]) != settings.task:
        raise FedmoreError(f"start_from: {earlier.name} is a job of the task {task}.")
    return settings.model_copy(
        update={
            "start_aggregate": _model_of(home, earlier).aggregate,
            "ancestors": (earlier.name, *earlier.settings.get("ancestors", ())),
        }
    )


def admit_evaluation(home: CoordinatorHome, request: EvaluationRequest) -> Evaluation:
    _require_enrolled(home, "--sites", request.sites)
    row = _model_of(home, home.jobs.get(request.job))
    if request.round is not None:
        kept = {r.number: r for r in History(home.database, request.job).kept()}
        if request.round not in kept:
            raise FedmoreError(
                f"{request.job} has not kept round {request.round}.",
                f"It has {', '.join(map(str, kept))}. The setting keep_every keeps more.",
            )
        row = kept[request.round]
    return Evaluation(aggregate=row.aggregate, **request.model_dump(exclude={"round"}))


def _model_of(home: CoordinatorHome, job: JobRow) -> RoundRow:
    """Only once the job has ended, since until then its aggregates come and go."""
    if job.evaluation:
        raise FedmoreError(
            f"{job.name} is an evaluation.", f"Name its job, {job.evaluation['job']}."
        )
    if not State(job.state).has_ended:
        raise FedmoreError(f"{job.name} has not ended.", "Wait for it, or cancel it.")
    row = History(home.database, job.name).model()
    if not (row and row.number):
        raise FedmoreError(f"{job.name} finished no round, so it has no model.")
    return row


def _require_enrolled(home: CoordinatorHome, setting: str, sites: Collection[str]) -> None:
    if strangers := sorted(set(sites) - set(home.members.sites())):
        raise FedmoreError(
            f"{setting}: there is no enrolled site called {strangers[0]}.",
            "See 'fedmore job list'.",
        )
