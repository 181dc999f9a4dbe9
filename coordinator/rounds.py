"""Federated averaging (McMahan et al. 2017), with no key.

Each step is chosen from what the store holds, so starting a job and resuming it are the same.
"""

import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from coordinator.aggregates import Aggregates
from coordinator.cross_site import CrossSite
from coordinator.evaluation import ask_for_totals, lacks_its_sum, pooled_result
from coordinator.flower.courier import UNINTELLIGIBLE
from coordinator.parts import Parts
from coordinator.quorum import holds_enough, in_agreement, largest_group
from coordinator.store.history import History
from coordinator.store.schema import RoundRow
from coordinator.team import JobFailedError, Team
from fedmore.figures import scores
from fedmore.messages import (
    Contribute,
    Evaluate,
    Initialise,
    Instruction,
    Ready,
    Summarise,
    Train,
    Uploaded,
)
from fedmore.sealed import identity
from fedmore.settings import Aggregate
from fedmore.status import FEDERATED, Contributor, Result, State

MAX_REPEATS = 3
"""How often a round is repeated when the sites reject its aggregate."""


class Rounds:
    def __init__(self, parts: Parts, team: Team, job: str) -> None:
        self._parts = parts
        self._team = team
        self._job = job
        self._settings = team.settings
        self._history = History(parts.home.database, job)
        self._aggregates = Aggregates(parts.home.folder, job)

    def run(self) -> None:
        """A step that misses its quorum changes nothing, and so is taken again."""
        while True:
            last, job = self._history.last(), self._parts.jobs.get(self._job)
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
            self._aggregates.keep_only([row.number for row in self._history.kept()])

    def _has_stalled(self, best: int | None) -> bool:
        patience = self._settings.patience
        return bool(patience and best and self._history.evaluations_after(best) >= patience)

    def _initialise(self) -> None:
        """Round 0 is one site's initial model, or a mean that also holds the sites' statistics."""
        sites, started_at = self._team.muster(), time.time()
        needs = {site: ready.needs_statistics for site, ready in sites.items()}
        if needs[in_agreement(needs)[0]]:
            instructions = self._invite(sites, Summarise)
        else:
            first = min(sites)
            sites, instructions = {first: sites[first]}, {first: self._team.instruct(Initialise)}
        with self._uploads("making the initial model", sites, instructions, None) as uploads:
            if uploads:
                self._add_and_commit(0, uploads, sites, started_at)

    def _train(self, parent: RoundRow) -> None:
        sites, started_at, number = self._team.muster(), time.time(), parent.number + 1
        instructions = self._invite(sites, Train, parent=parent.aggregate)
        # Round 0 may hold statistics besides the model, so it only bounds the size of an update.
        most_words = parent.word_count
        with self._uploads(f"training round {number}", sites, instructions, most_words) as uploads:
            if uploads:
                self._add_and_commit(number, uploads, sites, started_at)
            else:
                self._fall_back_if_rejected(parent, sites)

    def _invite(
        self, sites: Mapping[str, Ready], kind: type[Contribute], **fields: Aggregate
    ) -> dict[str, Instruction]:
        counts = {site: ready.count for site, ready in sites.items()}
        return {site: self._team.instruct(kind, counts=counts, **fields) for site in sites}

    @contextmanager
    def _uploads(
        self,
        doing: str,
        sites: Mapping[str, Ready],
        instructions: Mapping[str, Instruction],
        most_words: int | None,
    ) -> Iterator[dict[str, Path]]:
        """Send the instructions, and give the spooled files by site; or none, short of a quorum."""
        spool = self._parts.spool
        tickets = {site: instruction.ticket for site, instruction in instructions.items()}
        samples = {site: ready.samples for site, ready in sites.items()}
        is_mean = len(sites) > 1

        def well_formed(answered: Collection[str]) -> list[str]:
            sizes = {site: size for site in answered if (size := spool.word_count(tickets[site]))}
            return in_agreement(sizes)

        def usable(answered: Collection[str]) -> list[str]:
            whole = {site: sites[site].min_sites for site in well_formed(answered)}
            group = largest_group(whole, self._settings.quorum) if is_mean else list(whole)
            return group if holds_enough(group, samples) else []

        with spool.expecting(tickets, most_words):
            answered = self._team.ask(doing, instructions, Uploaded, enough=usable)
            for site in answered.keys() - set(well_formed(answered)):
                self._team.decline(site, UNINTELLIGIBLE)
            yield {site: spool.path(tickets[site]) for site in usable(answered)}

    def _add_and_commit(
        self,
        number: int,
        uploads: Mapping[str, Path],
        sites: Mapping[str, Ready],
        started_at: float,
    ) -> None:
        contributors = list(uploads)
        header = self._aggregates.add(number, list(uploads.values()))
        row = RoundRow(
            job=self._job,
            number=number,
            identity=identity(header.receipts),
            word_count=header.word_count,
            sites=contributors,
            left_out=self._team.left_out(contributors, sites) if len(sites) > 1 else {},
            upload_bytes=max(upload.stat().st_size for upload in uploads.values()),
            started_at=started_at,
            closed_at=None if number else time.time(),
        )
        self._history.commit(
            row,
            key_fingerprint=self._team.key_fingerprint,
            synthetic=any(sites[site].synthetic for site in contributors),
            contributors={
                site: Contributor.model_validate(sites[site], from_attributes=True)
                for site in contributors
            },
        )
        self._team.note_commit()
        self._parts.note(
            "committed", job=self._job, round=number, sites=contributors, identity=row.identity
        )

    def _validate_and_close(self, last: RoundRow) -> None:
        result = None
        if self._settings.evaluates_after(last.number):
            if (result := self._evaluate(last, "validation", self._team.muster())) is None:
                return
            if self._settings.chosen_by and not self._parts.jobs.get(self._job).best_round:
                _require_metric(self._settings.chosen_by, result)
        self._history.close(last.number, result)
        self._parts.metrics.round_seconds.observe(time.time() - last.started_at)

    def _test(self, row: RoundRow) -> None:
        sites = self._team.muster(to_train=False)
        if result := self._evaluate(row, "test", sites):
            synthetic = any(sites[site].synthetic for site in result.coverage.sites)
            self._history.record_test(row.number, result, synthetic)

    def _finish(self, last: RoundRow) -> None:
        if self._settings.cross_site:
            CrossSite(self._parts, self._team, self._job).run(last)
        self._parts.jobs.set_state(self._job, State.FINISHED)

    def _evaluate(
        self, row: RoundRow, split: Literal["validation", "test"], sites: Collection[str]
    ) -> Result | None:
        team, doing = self._team, f"evaluating round {row.number} on {split} data"
        instructions = {
            s: team.instruct(Evaluate, aggregate=row.aggregate, split=split) for s in sites
        }
        answers = ask_for_totals(team, doing, instructions, team.quorum)
        if len(answers) < team.quorum:
            self._fall_back_if_rejected(row, sites)
            return None
        idle = team.only_evaluating() if split == "validation" else set()
        result = pooled_result(team, FEDERATED, answers, set(team.members()) - idle)
        return None if lacks_its_sum(result, answers) else result

    def _fall_back_if_rejected(self, row: RoundRow, asked: Collection[str]) -> None:
        if not self._team.rejects_aggregate(asked):
            return
        repeats = self._history.fall_back(row.number)
        self._parts.note("fell_back", job=self._job, rejected_round=row.number)
        if repeats > MAX_REPEATS:
            raise JobFailedError(
                f"Sites rejected the aggregate of round {row.number}, {repeats} times in all. "
                "Check the coordinator's disk, and the refusals in its audit log."
            )
        self._team.forget_refusals()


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
