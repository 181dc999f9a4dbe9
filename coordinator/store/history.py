"""One job's rounds. Each change is one transaction, so a crash leaves it done or not begun."""

import time
from collections.abc import Mapping

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from coordinator.store.database import Database
from coordinator.store.jobs import require_open
from coordinator.store.schema import JobRow, RoundRow, TotalsRow
from fedmore.metrics import is_better
from fedmore.settings import JobSettings
from fedmore.status import Contributor
from fedmore.totals import TOTALS, Totals, pool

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

    def totals(self, number: int, split: str) -> dict[str, Totals]:
        with self._database.reading() as session:
            return self._totals(session, number, split)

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
            if parent := session.get(RoundRow, (self._job, new.number - 1)):
                parent.verified = True
            session.add(new)
            self._prune(session, job)

    def close(self, number: int, validation: Mapping[str, Totals] | None) -> None:
        """End a round, with the sites' totals if it was evaluated."""
        with self._database.writing() as session:
            job = require_open(session, self._job)
            row = session.get_one(RoundRow, (self._job, number))
            row.closed_at = time.time()
            if validation is not None:
                self._record(session, row, "validation", validation)
                if validation:
                    row.validation = pooled_metrics(validation)
                    job.best_round = (
                        number if self._is_best(session, job, validation) else job.best_round
                    )
                self._prune(session, job)

    def record_test(self, number: int, test: Mapping[str, Totals], synthetic: bool) -> None:
        with self._database.writing() as session:
            job = require_open(session, self._job)
            self._record(session, session.get_one(RoundRow, (self._job, number)), "test", test)
            job.tested_round = number
            job.synthetic |= synthetic
            note_test(job, test)
            self._prune(session, job)

    def fall_back(self, rejected: int) -> int:
        """Go back to the last good aggregate before a rejected one. Says how often it now has."""
        with self._database.writing() as session:
            job = require_open(session, self._job)
            if rejected > job.repeated_round:
                job.repeated_round, job.repeats = rejected, 0
            job.repeats += 1
            kept = self._kept(session)
            good = max((r.number for r in kept if r.verified and r.number < rejected), default=-1)
            session.execute(
                delete(RoundRow).where(RoundRow.job == self._job, RoundRow.number > good)
            )
            if (job.best_round or 0) > good:
                scored = [r.number for r in kept if r.validation and r.number <= good]
                job.best_round = max(scored, default=None)
            return job.repeats

    def _is_best(self, session: Session, job: JobRow, new: Mapping[str, Totals]) -> bool:
        """Judged by the sites that scored both rounds, so that an absence wins nothing."""
        name = JobSettings.model_validate(job.settings).chosen_by or "loss"
        old = self._totals(session, job.best_round, "validation") if job.best_round else {}
        if not (both := sorted(s for s in new.keys() & old.keys() if new[s].form == old[s].form)):
            return name in pooled_metrics(new)
        scores = [pool(totals[site] for site in both).metrics().get(name) for totals in (new, old)]
        return (
            scores[0] is not None
            and scores[1] is not None
            and is_better(name, scores[0], scores[1])
        )

    def _record(
        self, session: Session, row: RoundRow, split: str, totals: Mapping[str, Totals]
    ) -> None:
        row.verified = True
        session.add_all(
            TotalsRow(
                job=self._job, round=row.number, split=split, site=site, totals=t.model_dump()
            )
            for site, t in totals.items()
        )

    def _totals(self, session: Session, number: int, split: str) -> dict[str, Totals]:
        rows = session.scalars(
            select(TotalsRow).filter_by(job=self._job, round=number, split=split)
        )
        return {row.site: TOTALS.validate_python(row.totals) for row in rows}

    def _kept(self, session: Session) -> list[RoundRow]:
        return list(session.scalars(self._rounds.where(RoundRow.kept).order_by(RoundRow.number)))

    def _prune(self, session: Session, job: JobRow) -> None:
        """Keep the last aggregate, the last verified before it, the best, and those asked for."""
        *earlier, _ = self._kept(session)
        every = JobSettings.model_validate(job.settings).keep_every
        fallback = [row for row in earlier if row.verified][-1:]
        for row in earlier:
            is_asked_for = bool(every and row.number) and row.number % every == 0
            row.kept = row in fallback or row.number == job.best_round or is_asked_for


def pooled_metrics(totals: Mapping[str, Totals]) -> dict[str, object]:
    return {
        **pool(totals[site] for site in sorted(totals)).metrics(),
        "reporting_sites": len(totals),
    }


def note_test(job: JobRow, totals: Mapping[str, Totals]) -> None:
    if totals:
        job.test = pooled_metrics(totals)
        job.intervals = pool(totals[site] for site in sorted(totals)).intervals()
