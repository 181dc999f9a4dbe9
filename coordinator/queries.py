"""The status of jobs and sites, from the store and from what is going on now."""

from datetime import UTC, datetime

import fedmore
from coordinator.parts import Parts
from coordinator.store.history import History
from coordinator.store.offers import recorded_offers
from coordinator.store.results import Results
from coordinator.store.schema import JobRow, RoundRow
from fedmore.offers import Offers
from fedmore.status import (
    JobRecord,
    JobReport,
    JobStatus,
    Overview,
    RoundReport,
    State,
)


def overview(parts: Parts) -> Overview:
    seats = parts.presence.seats()
    return Overview(
        jobs=[_status(parts, job) for job in parts.jobs.recent()],
        sites={site: site in seats for site in parts.home.members.sites()},
    )


def offers(parts: Parts) -> dict[str, Offers]:
    recorded = recorded_offers(parts.home.database)
    return {site: recorded.get(site, {}) for site in parts.home.members.sites()}


def job_report(parts: Parts, job: str, after_round: int) -> JobReport:
    status = _status(parts, parts.jobs.get(job))
    rows = History(parts.home.database, job).page(after_round, status.rounds_done)
    return JobReport(status=status, rounds=_rounds(rows))


def job_record(parts: Parts, name: str) -> JobRecord:
    job, history = parts.jobs.get(name), History(parts.home.database, name)
    status = _status(parts, job)
    rounds = _rounds(history.page(0, status.rounds_done, most=status.rounds_done))
    evaluated = max((row.round for row in rounds if row.validation), default=0)
    return JobRecord(
        status=status,
        rounds=rounds,
        version=fedmore.__version__,
        contributors=job.contributors or {},
        kept_rounds=[row.number for row in history.kept()],
        results=Results(parts.home.database, name).all(),
        validation=history.validation(evaluated),
        job_snapshots=_snapshots(parts, job.evaluation["job"] if job.evaluation else name),
    )


def _snapshots(parts: Parts, job: str) -> dict[str, str]:
    results, trainers = Results(parts.home.database, job).all(), parts.jobs.get(job).contributors
    tested = {site: digest for result in results for site, digest in result.snapshots.items()}
    return tested | {s: c["snapshot"] for s, c in (trainers or {}).items() if c.get("snapshot")}


def _rounds(rows: list[RoundRow]) -> list[RoundReport]:
    return [
        RoundReport(
            round=row.number,
            seconds=row.closed_at - row.started_at,
            sites=row.sites,
            upload_bytes=row.upload_bytes,
            validation=row.validation,
            validation_coverage=row.coverage,
            left_out=row.left_out,
        )
        for row in rows
        if row.closed_at
    ]


def _status(parts: Parts, job: JobRow) -> JobStatus:
    state, detail, activity = State(job.state), job.detail, parts.activity
    is_active = state == State.RUNNING and activity.job == job.name
    if is_active:
        state, detail = activity.state, activity.detail
    elif state == State.RUNNING:
        state, detail = State.WAITING, "the coordinator is restarting"
    elif state == State.QUEUED and (ahead := parts.jobs.next_round()[0]) != job.name:
        detail = f"behind {ahead}"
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
        intervals=job.intervals or {},
        coverage=job.coverage,
        ranking=job.ranking or {},
        best_round=job.best_round,
        lost_rounds=job.lost_rounds or [],
        tested_round=job.tested_round,
        evaluation=job.evaluation,
    )
