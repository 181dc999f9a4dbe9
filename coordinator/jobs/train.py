"""The workflow of a training: federated averaging (McMahan et al. 2017), with no key.

Each step is chosen from what the store holds, so starting a job and resuming it are the same.
"""

import time
from collections.abc import Callable, Collection, Mapping
from typing import Literal

from coordinator.home import CoordinatorHome
from coordinator.jobs.cross_site import CrossSite
from coordinator.journal import Journal
from coordinator.rounds.evaluation import ask_for_totals, lacks_its_sum, pooled_result
from coordinator.rounds.participants import Participants, Terms
from coordinator.rounds.ports import UNINTELLIGIBLE, JobFailedError, JobInterruptedError
from coordinator.rounds.quorum import in_agreement
from coordinator.rounds.sums import Round, Sums
from coordinator.store.aggregates import Aggregates
from coordinator.store.history import History
from coordinator.store.schema import JobRow, RoundRow
from coordinator.store.uploads import Uploads
from fedmore.protocol.figures import scores
from fedmore.protocol.messages import (
    Evaluate,
    Initialise,
    Instruction,
    Ready,
    Summarise,
    Train,
    Uploaded,
)
from fedmore.protocol.sealed import identity
from fedmore.protocol.settings import JobSettings
from fedmore.protocol.status import FEDERATED, Contributor, Result, State

MAX_REPEATS = 3
"""How often a round is repeated when the sites reject its aggregate."""


def training_terms(job: JobRow) -> Terms:
    settings = JobSettings.model_validate(job.settings)
    return Terms(
        job=job.name,
        settings=settings,
        asked_by=job.submitted_by,
        quorum=settings.quorum,
        admits=settings.admits,
        has_aggregate=bool(job.key_fingerprint),
    )


class Training:
    def __init__(
        self,
        job: str,
        participants: Participants,
        home: CoordinatorHome,
        uploads: Uploads,
        sums: Sums,
        journal: Journal,
        on_round: Callable[[float], None],
    ) -> None:
        """`on_round` is told the seconds that each round took."""
        self._job = job
        self._participants = participants
        self._settings = participants.settings
        self._home = home
        self._uploads = uploads
        self._sums = sums
        self._journal = journal
        self._on_round = on_round
        self._history = History(home.database, job)
        self._aggregates = Aggregates(home.folder, job)

    def run(self) -> None:
        """A step that misses its quorum changes nothing, and so is taken again."""
        self._finish_interrupted_round()
        while True:
            last, job = self._history.last(), self._home.jobs.get(self._job)
            if job.settings["rounds"] != self._settings.rounds:
                raise JobInterruptedError  # It has been extended, and is taken up again.
            if last is None:
                self._initialise()
            elif last.closed_at is None:
                self._validate_and_close(last)
            elif job.tested_round:
                return self._finish(last)
            elif last.number < self._settings.rounds and not self._has_stalled(job.best_round):
                self._train(last)
            else:
                self._test(self._history.model() or last)
            self._aggregates.keep_only([row.number for row in self._history.needed()])

    def _has_stalled(self, best: int | None) -> bool:
        patience = self._settings.patience
        return bool(patience and best and self._history.evaluations_after(best) >= patience)

    def _finish_interrupted_round(self) -> None:
        last = self._history.last()
        due = (last.number + 1, last.identity) if last else (0, None)
        with self._sums.finish(
            self._job, lambda kept: (kept.number, kept.parent) == due, self._participants.pause
        ) as found:
            if found:
                self._add_and_commit(*found)

    def _initialise(self) -> None:
        """Round 0 is one site's initial model, or a sum that also holds the sites' statistics."""
        participants, doing = self._participants, "making the initial model"
        sites = participants.wait_for_quorum()
        needs = {site: ready.needs_statistics for site, ready in sites.items()}
        if needs[in_agreement(needs)[0]]:
            self._round(doing, sites, {s: participants.instruct(Summarise) for s in sites}, None)
            return
        site, instruction = min(sites), participants.instruct(Initialise)
        first, uploads = self._round_after(None, {site: sites[site]}), {site: instruction.token}
        with self._uploads.expecting(uploads, None):
            answers = participants.ask(doing, {site: instruction}, Uploaded, participants.until(1))
            if answers and self._uploads.receipt(instruction.token):
                self._add_and_commit(first, uploads)
            elif answers:
                participants.decline(site, UNINTELLIGIBLE)

    def _train(self, parent: RoundRow) -> None:
        sites = self._participants.wait_for_quorum()
        instructions = {
            s: self._participants.instruct(Train, parent=parent.aggregate) for s in sites
        }
        if not self._round(f"training round {parent.number + 1}", sites, instructions, parent):
            self._fall_back_if_rejected(parent, sites)

    def _round(
        self,
        doing: str,
        sites: dict[str, Ready],
        instructions: Mapping[str, Instruction],
        parent: RoundRow | None,
    ) -> bool:
        """Says whether it had its quorum, and so is committed."""
        participants, this = self._participants, self._round_after(parent, sites)
        with self._sums.gather(
            participants, doing, instructions, Uploaded, participants.quorum, of=this
        ) as found:
            if found.uploads:
                self._add_and_commit(this, found.uploads)
        return bool(found.uploads)

    def _round_after(self, parent: RoundRow | None, sites: dict[str, Ready]) -> Round:
        return Round(
            job=self._job,
            number=parent.number + 1 if parent else 0,
            parent=parent.identity if parent else None,
            invited=sites,
            key_fingerprint=self._participants.key_fingerprint,
            started_at=time.time(),
        )

    def _add_and_commit(self, this: Round, uploads: Mapping[str, str]) -> None:
        number, sites, contributors = this.number, this.invited, list(uploads)
        header = self._aggregates.add(number, self._uploads, uploads.values())
        row = RoundRow(
            job=self._job,
            number=number,
            identity=identity(header.receipts),
            word_count=header.word_count,
            sites=contributors,
            left_out=self._participants.left_out(contributors, sites) if len(sites) > 1 else {},
            upload_bytes=max(map(self._uploads.size, uploads.values())),
            started_at=this.started_at,
            closed_at=None if number else time.time(),
        )
        self._history.commit(
            row,
            key_fingerprint=this.key_fingerprint,
            synthetic=any(sites[site].synthetic for site in contributors),
            contributors={
                site: Contributor.model_validate(sites[site], from_attributes=True)
                for site in contributors
            },
        )
        self._participants.note_commit()
        self._journal.note(
            "committed", job=self._job, round=number, sites=contributors, identity=row.identity
        )

    def _validate_and_close(self, last: RoundRow) -> None:
        result = None
        if self._settings.evaluates_after(last.number):
            if (
                result := self._evaluate(last, "validation", self._participants.wait_for_quorum())
            ) is None:
                return
            if self._settings.chosen_by and not self._home.jobs.get(self._job).best_round:
                _require_metric(self._settings.chosen_by, result)
        self._history.close(last.number, result)
        self._on_round(time.time() - last.started_at)

    def _test(self, row: RoundRow) -> None:
        sites = self._participants.wait_for_quorum(to_train=False)
        if result := self._evaluate(row, "test", sites):
            synthetic = any(sites[site].synthetic for site in result.coverage.sites)
            self._history.record_test(row.number, result, synthetic)

    def _finish(self, last: RoundRow) -> None:
        if self._settings.cross_site:
            CrossSite(self._job, self._participants, self._home, self._uploads, self._sums).run(
                last
            )
        self._home.jobs.set_state(self._job, State.FINISHED)

    def _evaluate(
        self, row: RoundRow, split: Literal["validation", "test"], sites: Collection[str]
    ) -> Result | None:
        participants, doing = self._participants, f"evaluating round {row.number} on {split} data"
        instructions = {
            s: participants.instruct(Evaluate, aggregate=row.aggregate, split=split) for s in sites
        }
        totals = ask_for_totals(participants, self._sums, doing, instructions, participants.quorum)
        if len(totals.answers) < participants.quorum:
            self._fall_back_if_rejected(row, sites)
            return None
        idle = participants.only_evaluating() if split == "validation" else set()
        result = pooled_result(participants, FEDERATED, totals, set(participants.members()) - idle)
        return None if lacks_its_sum(result, totals) else result

    def _fall_back_if_rejected(self, row: RoundRow, asked: Collection[str]) -> None:
        if not self._participants.rejects_aggregate(asked):
            return
        repeats = self._history.fall_back(row.number)
        self._journal.note("fell_back", job=self._job, rejected_round=row.number)
        if repeats > MAX_REPEATS:
            raise JobFailedError(
                f"Sites rejected the aggregate of round {row.number}, {repeats} times in all. "
                "Check the coordinator's disk, and the refusals in its audit log."
            )
        self._participants.forget_refusals()


def _require_metric(name: str, result: Result) -> None:
    if not result.overall:
        raise JobFailedError("No site has enough validation patients to pick a best round by.")
    if name not in (known := scores(result.overall.metrics)):
        raise JobFailedError(f"best_by: validation gives no {name}, only {', '.join(known)}.")
    if name not in result.overall.ranking.better:
        raise JobFailedError(
            f"best_by: the task does not say whether a higher or a lower {name} is better. "
            "Its author can, with higher_is_better or lower_is_better in its totals."
        )
