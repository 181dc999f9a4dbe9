"""The workflow of a training: federated averaging (McMahan et al. 2017), with no key.

Each step is chosen from what the store holds, so starting a job and resuming it are the same.
"""

import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Literal

from coordinator.home import CoordinatorHome
from coordinator.journal import Journal
from coordinator.rounds.evaluation import ask_for_totals, lacks_its_sum, pooled_result
from coordinator.rounds.participants import Participants, Terms
from coordinator.rounds.ports import JobFailedError
from coordinator.rounds.quorum import in_agreement
from coordinator.rounds.updates import collect_updates, invite
from coordinator.store.aggregates import Aggregates, LocalModels
from coordinator.store.history import History
from coordinator.store.results import Results
from coordinator.store.schema import JobRow, RoundRow
from coordinator.store.uploads import Uploads
from fedmore.protocol.figures import scores
from fedmore.protocol.messages import (
    Evaluate,
    EvaluateLocal,
    Initialise,
    Instruction,
    Ready,
    Summarise,
    Train,
    TrainAlone,
)
from fedmore.protocol.sealed import identity
from fedmore.protocol.settings import JobSettings
from fedmore.protocol.status import FEDERATED, OWN, Contributor, Result, State, local_model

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
        key_fingerprint=job.key_fingerprint or "",
    )


class Training:
    def __init__(
        self,
        job: str,
        participants: Participants,
        home: CoordinatorHome,
        uploads: Uploads,
        journal: Journal,
        on_round: Callable[[float], None],
    ) -> None:
        """`on_round` is told the seconds that each round took."""
        self._job = job
        self._participants = participants
        self._settings = participants.settings
        self._home = home
        self._uploads = uploads
        self._journal = journal
        self._on_round = on_round
        self._history = History(home.database, job)
        self._aggregates = Aggregates(home.folder, job)

    def run(self) -> None:
        """A step that misses its quorum changes nothing, and so is taken again."""
        while True:
            last, job = self._history.last(), self._home.jobs.get(self._job)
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
        sites = self._participants.wait_for_quorum()
        needs = {site: ready.needs_statistics for site, ready in sites.items()}
        if needs[in_agreement(needs)[0]]:
            instructions = invite(self._participants, sites, Summarise)
        else:
            first = min(sites)
            sites, instructions = (
                {first: sites[first]},
                {first: self._participants.instruct(Initialise)},
            )
        self._round(0, "making the initial model", sites, instructions, None)

    def _train(self, parent: RoundRow) -> None:
        sites, number = self._participants.wait_for_quorum(), parent.number + 1
        instructions = invite(self._participants, sites, Train, parent=parent.aggregate)
        # Round 0 may hold statistics besides the model, so it only bounds the size of an update.
        doing, most_words = f"training round {number}", parent.word_count
        if not self._round(number, doing, sites, instructions, most_words):
            self._fall_back_if_rejected(parent, sites)

    def _round(
        self,
        number: int,
        doing: str,
        sites: Mapping[str, Ready],
        instructions: Mapping[str, Instruction],
        most_words: int | None,
    ) -> bool:
        """Says whether it had its quorum, and so is committed."""
        tickets = {site: instruction.ticket for site, instruction in instructions.items()}
        started_at = time.time()
        with self._uploads.expecting(tickets, most_words):
            group = collect_updates(self._participants, self._uploads, doing, sites, instructions)
            if group:
                files = {site: self._uploads.path(tickets[site]) for site in group}
                self._add_and_commit(number, files, sites, started_at)
        return bool(group)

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
            left_out=self._participants.left_out(contributors, sites) if len(sites) > 1 else {},
            upload_bytes=max(upload.stat().st_size for upload in uploads.values()),
            started_at=started_at,
            closed_at=None if number else time.time(),
        )
        self._history.commit(
            row,
            key_fingerprint=self._participants.key_fingerprint,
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
            CrossSite(self._job, self._participants, self._home, self._uploads).run(last)
        self._home.jobs.set_state(self._job, State.FINISHED)

    def _evaluate(
        self, row: RoundRow, split: Literal["validation", "test"], sites: Collection[str]
    ) -> Result | None:
        participants, doing = self._participants, f"evaluating round {row.number} on {split} data"
        instructions = {
            s: participants.instruct(Evaluate, aggregate=row.aggregate, split=split) for s in sites
        }
        answers = ask_for_totals(participants, doing, instructions, participants.quorum)
        if len(answers) < participants.quorum:
            self._fall_back_if_rejected(row, sites)
            return None
        idle = participants.only_evaluating() if split == "validation" else set()
        result = pooled_result(participants, FEDERATED, answers, set(participants.members()) - idle)
        return None if lacks_its_sum(result, answers) else result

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


class CrossSite:
    """Each site trains a model alone, and with its consent the others try it.

    This comes after the job's own test, and a site that is away or declines only leaves a gap.
    """

    def __init__(
        self, job: str, participants: Participants, home: CoordinatorHome, uploads: Uploads
    ) -> None:
        self._uploads = uploads
        self._participants = participants
        self._results = Results(home.database, job)
        self._models = LocalModels(home.folder, job)

    def run(self, last: RoundRow) -> None:
        if OWN not in (tried := {result.model for result in self._results.all()}):
            self._train_alone(last)
        for author, name in self._models.identities().items():
            if local_model(author) not in tried:
                self._try_elsewhere(author, name)

    def _train_alone(self, last: RoundRow) -> None:
        participants = self._participants
        sites = [
            site
            for site, ready in participants.wait_for_quorum(to_train=False).items()
            if ready.count
        ]
        instructions = {
            s: participants.instruct(TrainAlone, next_round=last.number + 1) for s in sites
        }
        tickets = {site: instruction.ticket for site, instruction in instructions.items()}
        with self._uploads.expecting(tickets, last.word_count):
            doing, rounds = "training each site's own model", participants.settings.rounds
            answers = ask_for_totals(participants, doing, instructions, needed=0, rounds=rounds)
            shared = (site for site in answers if self._uploads.word_count(tickets[site]))
            self._models.replace_all({site: self._uploads.path(tickets[site]) for site in shared})
        trainers = set(participants.members()) - participants.only_evaluating()
        self._results.add(pooled_result(participants, OWN, answers, trainers))
        participants.forget_refusals()

    def _try_elsewhere(self, author: str, name: str) -> None:
        participants = self._participants
        sites = participants.wait_for_quorum(to_train=False)
        instructions = {
            s: participants.instruct(EvaluateLocal, author=author, identity=name) for s in sites
        }
        answers = ask_for_totals(
            participants, f"trying the model of {author}", instructions, needed=0
        )
        self._results.add(
            pooled_result(participants, local_model(author), answers, participants.members())
        )
        participants.forget_refusals()
