"""How each model of a job did at each site, apart from the job's own validation and test."""

from collections.abc import Sequence

from sqlalchemy import select

from coordinator.store.database import Database
from coordinator.store.history import note_test
from coordinator.store.jobs import require_open
from coordinator.store.schema import ResultRow
from fedmore.status import Result, State


class Results:
    def __init__(self, database: Database, job: str) -> None:
        self._database = database
        self._job = job

    def all(self) -> list[Result]:
        query = select(ResultRow).filter_by(job=self._job).order_by(ResultRow.model, ResultRow.site)
        with self._database.reading() as session:
            return [Result.model_validate(r, from_attributes=True) for r in session.scalars(query)]

    def add(self, results: Sequence[Result]) -> None:
        with self._database.writing() as session:
            require_open(session, self._job)
            session.add_all(ResultRow(job=self._job, **result.model_dump()) for result in results)

    def finish_evaluation(self, results: Sequence[Result], synthetic: bool) -> None:
        with self._database.writing() as session:
            job = require_open(session, self._job)
            session.add_all(ResultRow(job=self._job, **result.model_dump()) for result in results)
            note_test(job, {result.site: result.totals for result in results if result.totals})
            job.state, job.synthetic = State.FINISHED, job.synthetic or synthetic
