"""The status of jobs and sites, from the store and from what is going on now."""

from datetime import UTC, datetime

from coordinator.parts import Parts
from coordinator.store.history import History
from coordinator.store.schema import JobRow
from fedmore.status import JobReport, JobStatus, Overview, RoundReport, State


def overview(parts: Parts) -> Overview:
    seats = parts.presence.seats()
    return Overview(
        jobs=[_status(parts, job) for job in parts.jobs.recent()],
        sites={site: site in seats for site in parts.home.members.sites()},
    )


def job_report(parts: Parts, job: str, after_round: int) -> JobReport:
    status = _status(parts, parts.jobs.get(job))
    rounds = [
        RoundReport(
            round=row.number,
            seconds=row.closed_at - row.started_at,
            sites=row.sites,
            upload_bytes=row.upload_bytes,
            validation=row.validation,
            left_out=row.left_out,
        )
        for row in History(parts.home.database, job).page(after_round, status.rounds_done)
        if row.closed_at
    ]
    return JobReport(status=status, rounds=rounds)


def _status(parts: Parts, job: JobRow) -> JobStatus:
    state, detail, activity = State(job.state), job.detail, parts.activity
    is_active = state == State.RUNNING and activity.job == job.name
    if is_active:
        state, detail = activity.state, activity.detail
    elif state == State.RUNNING:
        state, detail = State.WAITING, "the coordinator is restarting"
    elif state == State.QUEUED and (ahead := parts.jobs.next_round()[0]) != job.name:
        detail = f"{ahead} is running"
    return JobStatus(
        job=job.name,
        settings=job.settings,
        submitted_by=job.submitted_by,
        submitted_at=datetime.fromtimestamp(job.submitted_at, UTC),
        state=state,
        detail=detail,
        rounds_done=History(parts.home.database, job.name).rounds_done(),
        refusals=activity.refusals if is_active else {},
        synthetic=job.synthetic,
        test=job.test,
    )
