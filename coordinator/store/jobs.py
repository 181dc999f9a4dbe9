"""The queue of jobs."""

import secrets
import time

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from coordinator.store.database import Database
from coordinator.store.schema import JobRow, RoundRow
from fedmore.errors import Denial, RefusalError
from fedmore.protocol.limits import MAX_QUEUED_JOBS
from fedmore.protocol.settings import JobSettings
from fedmore.protocol.status import Evaluation, State

_OPEN = JobRow.state.in_([State.QUEUED, State.RUNNING])
_LAST_ROUND = select(func.max(RoundRow.number)).where(RoundRow.job == JobRow.name).scalar_subquery()
_HEAD_AND_LAST_ROUND = (
    select(JobRow.name, _LAST_ROUND).where(_OPEN).order_by(JobRow.position).limit(1)
)
_LISTED_JOBS = 500


class JobEndedError(Exception):
    """The job was cancelled, so nothing more may be recorded for it."""


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def submit(self, settings: JobSettings, operator: str) -> str:
        return self._queue(
            settings.task, JobRow(settings=settings.model_dump(mode="json")), operator
        )

    def submit_evaluation(self, evaluation: Evaluation, operator: str) -> str:
        job = self.get(evaluation.job)
        row = JobRow(
            settings=job.settings,
            key_fingerprint=job.key_fingerprint,
            readers=job.readers,
            evaluation=evaluation.model_dump(mode="json"),
        )
        return self._queue("evaluation", row, operator)

    def get(self, name: str) -> JobRow:
        with self._database.reading() as session:
            return require_job(session, name)

    def recent(self) -> list[JobRow]:
        newest = select(JobRow).order_by(JobRow.position.desc()).limit(_LISTED_JOBS)
        with self._database.reading() as session:
            return list(session.scalars(newest))[::-1]

    def head(self) -> JobRow | None:
        """The job whose turn it is."""
        with self._database.reading() as session:
            return session.scalar(select(JobRow).where(_OPEN).order_by(JobRow.position).limit(1))

    def next_round(self) -> tuple[str, int]:
        """The job whose turn it is, and the round that it needs next."""
        name, number = self._database.first(_HEAD_AND_LAST_ROUND) or ("", None)
        return name, 0 if number is None else number + 1

    def set_state(self, name: str, state: State, detail: str = "") -> None:
        with self._database.writing() as session:
            job = require_open(session, name)
            job.state, job.detail = state, detail

    def _queue(self, kind: str, job: JobRow, operator: str) -> str:
        job.name, job.state = f"{kind[:32]}-{secrets.token_hex(4)}", State.QUEUED
        job.submitted_by, job.submitted_at = operator, time.time()
        with self._database.writing() as session:
            if (session.scalar(select(func.count()).where(_OPEN)) or 0) >= MAX_QUEUED_JOBS:
                raise RefusalError(
                    Denial.LIMIT,
                    f"The queue is full, with {MAX_QUEUED_JOBS} jobs.",
                    "Cancel some, or wait for them.",
                )
            session.add(job)
        return job.name


def require_open(session: Session, name: str) -> JobRow:
    job = require_job(session, name)
    if State(job.state).has_ended:
        raise JobEndedError(job.state)
    return job


def require_job(session: Session, name: str) -> JobRow:
    if job := session.scalar(select(JobRow).where(JobRow.name == name)):
        return job
    raise RefusalError(
        Denial.UNKNOWN,
        f"There is no job called {name!r:.60}.",
        "An operator lists them with 'fedmore job list', and a site with 'fedmore site jobs'.",
    )
