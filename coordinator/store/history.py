"""One job's rounds. Each change is one transaction, so a crash leaves it done or not begun."""

import math
import time
from collections.abc import Mapping

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from coordinator.store.database import Database
from coordinator.store.jobs import require_open
from coordinator.store.schema import RoundRow, TotalsRow
from fedmore.status import State
from fedmore.totals import Metrics, Totals, pool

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

    def rounds_done(self) -> int:
        closed = RoundRow.job == self._job, RoundRow.closed_at.is_not(None)
        with self._database.reading() as session:
            return session.scalar(select(func.max(RoundRow.number)).where(*closed)) or 0

    def page(self, after: int, through: int) -> list[RoundRow]:
        wanted = RoundRow.number.between(after + 1, min(through, after + _PAGE))
        with self._database.reading() as session:
            return list(session.scalars(self._rounds.where(wanted).order_by(RoundRow.number)))

    def commit(self, new: RoundRow, *, key_fingerprint: str, synthetic: bool) -> None:
        with self._database.writing() as session:
            job = require_open(session, self._job)
            job.key_fingerprint = key_fingerprint
            job.synthetic |= synthetic
            if parent := session.get(RoundRow, (self._job, new.number - 1)):
                parent.verified = True
            session.add(new)
            self._prune(session)

    def close(self, number: int, validation: Mapping[str, Totals] | None) -> None:
        """End a round, with the sites' totals if it was evaluated."""
        with self._database.writing() as session:
            require_open(session, self._job)
            row = session.get_one(RoundRow, (self._job, number))
            row.closed_at = time.time()
            if validation is not None:
                row.validation = self._record(session, row, "validation", validation)
                self._prune(session)

    def finish(self, number: int, test: Mapping[str, Totals]) -> None:
        with self._database.writing() as session:
            job = require_open(session, self._job)
            row = session.get_one(RoundRow, (self._job, number))
            job.test = self._record(session, row, "test", test)
            job.state = State.FINISHED
            self._prune(session)

    def fall_back(self, rejected: int) -> int:
        """Go back to the last good aggregate before a rejected one. Says how often it now has."""
        with self._database.writing() as session:
            job = require_open(session, self._job)
            if rejected > job.repeated_round:
                job.repeated_round, job.repeats = rejected, 0
            job.repeats += 1
            good = [r.number for r in self._kept(session) if r.verified and r.number < rejected]
            later = RoundRow.job == self._job, RoundRow.number > max(good, default=-1)
            session.execute(delete(RoundRow).where(*later))
            return job.repeats

    def _record(
        self, session: Session, row: RoundRow, split: str, totals: Mapping[str, Totals]
    ) -> Metrics | None:
        row.verified = True
        session.add_all(
            TotalsRow(
                job=self._job, round=row.number, split=split, site=site, totals=t.model_dump()
            )
            for site, t in totals.items()
        )
        if not totals:
            return None
        return {**pool(totals[s] for s in sorted(totals)).metrics(), "reporting_sites": len(totals)}

    def _kept(self, session: Session) -> list[RoundRow]:
        return list(session.scalars(self._rounds.where(RoundRow.kept).order_by(RoundRow.number)))

    def _prune(self, session: Session) -> None:
        """Keep the last aggregate, the last verified one before it, and the best."""
        *earlier, last = self._kept(session)
        fallback = [row for row in earlier if row.verified][-1:]
        scored = [row for row in (*earlier, last) if row.validation]
        best = sorted(scored, key=lambda row: (row.validation or {}).get("loss", math.inf))[:1]
        for row in earlier:
            row.kept = row in fallback or row in best
