"""One job's rounds. Each change is one transaction, so a crash leaves it done or not begun."""

import time
from collections.abc import Mapping

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from coordinator.store.best_round import beats
from coordinator.store.database import Database
from coordinator.store.jobs import require_open
from coordinator.store.results import note_test
from coordinator.store.schema import JobRow, RoundRow, ValidationRow
from fedmore.protocol.settings import JobSettings
from fedmore.protocol.status import Contributor, Result

_PAGE = 200


class History:
    def __init__(self, database: Database, job: str) -> None:
        self._database = database
        self._job = job
        self._rounds = select(RoundRow).where(RoundRow.job == job)

    def last(self) -> RoundRow | None:
        with self._database.reading() as session:
            return session.scalar(self._rounds.order_by(RoundRow.number.desc()).limit(1))

    def kept(self) -> list[RoundRow]:
        with self._database.reading() as session:
            return self._kept(session)

    def needed(self) -> list[RoundRow]:
        """Those that are kept, and round 0, without which sites may be unable to open them."""
        wanted = self._rounds.where(RoundRow.kept | (RoundRow.number == 0))
        with self._database.reading() as session:
            return list(session.scalars(wanted))

    def model(self) -> RoundRow | None:
        """The round that is the job's model so far: its best if it picks that, or else its last."""
        with self._database.reading() as session:
            job = session.scalars(select(JobRow).where(JobRow.name == self._job)).one()
            if JobSettings.model_validate(job.settings).chosen_by and job.best_round:
                return session.get_one(RoundRow, (self._job, job.best_round))
        return self.last()

    def evaluations_after(self, number: int) -> int:
        later = (
            RoundRow.job == self._job,
            RoundRow.number > number,
            RoundRow.validation.is_not(None),
        )
        with self._database.reading() as session:
            return session.scalar(select(func.count()).where(*later)) or 0

    def rounds_done(self) -> int:
        closed = RoundRow.job == self._job, RoundRow.closed_at.is_not(None)
        with self._database.reading() as session:
            return session.scalar(select(func.max(RoundRow.number)).where(*closed)) or 0

    def page(self, after: int, through: int, most: int = _PAGE) -> list[RoundRow]:
        wanted = RoundRow.number.between(after + 1, min(through, after + most))
        with self._database.reading() as session:
            return list(session.scalars(self._rounds.where(wanted).order_by(RoundRow.number)))

    def validation(self, number: int) -> Result | None:
        with self._database.reading() as session:
            return self._validation(session, number)

    def commit(
        self,
        new: RoundRow,
        *,
        key_fingerprint: str,
        synthetic: bool,
        contributors: Mapping[str, Contributor],
    ) -> None:
        with self._database.writing() as session:
            job = require_open(session, self._job)
            job.key_fingerprint = key_fingerprint
            job.synthetic |= synthetic
            latest = {site: entry.model_dump() for site, entry in contributors.items()}
            job.contributors = (job.contributors or {}) | latest
            job.add_readers(new.sites)
            if parent := session.get(RoundRow, (self._job, new.number - 1)):
                parent.verified = True
            session.add(new)
            self._prune(session, job)

    def close(self, number: int, validation: Result | None) -> None:
        """End a round, with its figures if it was evaluated."""
        with self._database.writing() as session:
            job = require_open(session, self._job)
            row = session.get_one(RoundRow, (self._job, number))
            row.closed_at = time.time()
            if validation:
                document = validation.model_dump(mode="json")
                session.add(ValidationRow(job=self._job, round=number, result=document))
                row.validation, row.coverage = validation.pooled_metrics(), document["coverage"]
                row.verified = True
                job.add_readers(validation.snapshots)
                if validation.overall:
                    job.ranking = validation.overall.ranking.model_dump()
                    self._rank(session, job, number)
                self._prune(session, job)

    def record_test(self, number: int, result: Result, synthetic: bool) -> None:
        with self._database.writing() as session:
            job = require_open(session, self._job)
            session.get_one(RoundRow, (self._job, number)).verified = True
            job.tested_round, job.runner_up = number, None
            job.add_readers(result.snapshots)
            note_test(session, job, result, synthetic)
            self._prune(session, job)

    def fall_back(self, rejected: int) -> int:
        """Do without a rejected aggregate, and say how often the job now has.

        The last round is trained again from the last good one. An earlier round, which was
        rejected at its test, only stops being the best: those after it were made while it was good.
        """
        with self._database.writing() as session:
            job = require_open(session, self._job)
            if rejected > job.repeated_round:
                job.repeated_round, job.repeats = rejected, 0
            job.repeats += 1
            *earlier, last = self._kept(session)
            if rejected < last.number:
                session.get_one(RoundRow, (self._job, rejected)).kept = False
                job.lost_rounds = [*(job.lost_rounds or ()), rejected]
            else:
                good = max((row.number for row in earlier if row.verified), default=-1)
                later = RoundRow.job == self._job, RoundRow.number > good
                session.execute(delete(RoundRow).where(*later))
                job.lost_rounds = [number for number in job.lost_rounds or () if number <= good]
            job.best_round = job.runner_up = None
            for row in self._kept(session):
                self._rank(session, job, row.number)
            return job.repeats

    def _rank(self, session: Session, job: JobRow, number: int) -> None:
        name = JobSettings.model_validate(job.settings).chosen_by or "loss"
        if not (new := self._validation(session, number)):
            return
        if beats(new, self._validation(session, job.best_round), name):
            job.best_round, job.runner_up = number, job.best_round
        elif beats(new, self._validation(session, job.runner_up), name):
            job.runner_up = number

    def _validation(self, session: Session, number: int | None) -> Result | None:
        row = session.get(ValidationRow, (self._job, number)) if number else None
        return Result.model_validate(row.result) if row else None

    def _kept(self, session: Session) -> list[RoundRow]:
        return list(session.scalars(self._rounds.where(RoundRow.kept).order_by(RoundRow.number)))

    def _prune(self, session: Session, job: JobRow) -> None:
        """Keep the last aggregate, the last verified before it, the best two, and any asked for."""
        *earlier, _ = self._kept(session)
        every = JobSettings.model_validate(job.settings).keep_every
        fallback = [row for row in earlier if row.verified][-1:]
        for row in earlier:
            is_asked_for = bool(every and row.number) and row.number % every == 0
            is_good = row.number in {job.best_round, job.runner_up, *(job.earlier_models or ())}
            row.kept = row in fallback or is_good or is_asked_for
