"""One job at one site: the models that it opens, and those that it seals."""

from typing import Any

from fedmore.errors import FedmoreError
from fedmore.messages import Cause, DeclinedError
from fedmore.rpc.connection import Connection
from fedmore.sealed import DamagedError, Sealed, identity
from fedmore.settings import Aggregate
from site_agent import transfer
from site_agent.home import SiteHome
from site_agent.keeping import Keeper
from site_agent.seal.layout import STATISTICS, Layout
from site_agent.seal.receipt import Contribution, Kind, Receipt, RejectedError, Subject
from site_agent.seal.sealer import Sealer
from site_agent.strategies import choose_strategy
from site_agent.training import build_model, initial_weights, with_statistics
from tasks.base import Task, Tensors
from tasks.catalogue import Split
from tasks.registry import load_task


class Job:
    def __init__(self, home: SiteHome, connection: Connection, name: str, task: Task[Any]) -> None:
        model = build_model(task)
        self.name = name
        self.task = task
        self.key = home.shared_key()
        self.strategy = choose_strategy(task, model)
        self.keeper = Keeper(home, name)
        self._home = home
        self._connection = connection
        self._layout = Layout.of(model, task.weight_bound)
        self._opened: tuple[Aggregate, Tensors] | None = None

    def seal(self, shared: Tensors, round_number: int, contribution: Contribution) -> Sealed:
        subject = self._subject(round_number)
        return self._sealer(subject).seal(shared, subject=subject, contribution=contribution)

    def open(self, aggregate: Aggregate) -> Tensors:
        """What all sites share after a round: fetched and verified, unless it just has been."""
        if not self._opened or self._opened[0] != aggregate:
            self._opened = None
            subject = self._subject(aggregate.round)
            shared = self._sealer(subject).open(
                self._fetch(aggregate.identity, subject), subject=subject
            )
            if subject.kind == Kind.STATISTICS:
                means, weights = shared.pop(STATISTICS), self.strategy.weights(shared, {})
                shared |= with_statistics(self.task, weights, means)
            elif subject.kind == Kind.UPDATE:
                shared = self.strategy.conclude(shared, aggregate.round)
            self._opened = aggregate, shared
        return self._opened[1]

    def model_at(self, aggregate: Aggregate) -> Tensors:
        """The weights that this site uses after that round."""
        return self.strategy.weights(self.open(aggregate), self.keeper.own(aggregate.round))

    def follow(self, aggregate: Aggregate) -> None:
        """Note that the job has come this far, and keep its model for export."""
        weights = self.model_at(aggregate)
        if self._home.ledger.note_opened(self.name, aggregate):
            self.keeper.keep(aggregate, weights)

    def note_evaluation(self, aggregate: Aggregate, split: Split) -> None:
        """What a job tests is its model, which may be an earlier round than its last."""
        if split == "validation" or not self.task.settings.chosen_by:
            self.follow(aggregate)
        if split == "test" and self._home.ledger.note_result(
            self.name, aggregate, self.task.settings
        ):
            self.keeper.keep(aggregate, self.model_at(aggregate))

    def seal_local(self, weights: Tensors, site: str) -> Sealed:
        subject = self._subject(0, Kind.LOCAL)
        return self._sealer(subject).seal(
            weights, subject=subject, contribution=Contribution.alone(site)
        )

    def open_local(self, author: str, name: str) -> Tensors:
        subject = self._subject(0, Kind.LOCAL)
        unverified = self._fetch(name, subject)
        if [Receipt.authenticate(self.key, r).contribution.site for r in unverified.receipts] != [
            author
        ]:
            raise RejectedError(f"it is not the model of {author} alone")
        return self._sealer(subject).open(unverified, subject=subject)

    def first_weights(self) -> Tensors:
        """Fresh, or those of the earlier job that the settings name."""
        settings = self.task.settings
        if not (settings.start_from and settings.start_aggregate):
            return initial_weights(self.task)
        earlier = self._earlier(settings.start_from)
        try:
            shared = earlier.open(settings.start_aggregate)
        except (RejectedError, DamagedError) as error:
            raise _cannot_start(
                earlier.name, f"{error} A change of the shared key since that job does this."
            ) from None
        self._home.audit.record("started_from", job=self.name, earlier=earlier.name)
        return earlier.strategy.weights(shared, {})

    def _earlier(self, name: str) -> "Job":
        values = transfer.job_brief(self._connection, name).settings
        # Checked first, since loading another task would import code that was not allowed.
        if values.get("task") != self.task.settings.task:
            raise _cannot_start(name, "It is a job of another task.")
        try:
            task = load_task(values)
            self.task.settings.require_same_model(task.settings)
        except FedmoreError as error:
            # It speaks of the jobs' settings alone, which the coordinator has.
            raise _cannot_start(name, str(error)) from None
        earlier = Job(self._home, self._connection, name, task)
        if earlier._layout != self._layout:
            raise _cannot_start(name, "Its model has other layers. Repeat its settings.")
        return earlier

    def _fetch(self, name: str, subject: Subject) -> Sealed:
        unverified = transfer.download(
            self._connection, self.name, name, self._sealer(subject).word_count
        )
        if identity(unverified.receipts) != name:
            raise RejectedError("it is not the one that was named")
        return unverified

    def _sealer(self, subject: Subject) -> Sealer:
        layout = self._layout if subject.kind == Kind.LOCAL else self.strategy.extend(self._layout)
        if subject.kind == Kind.STATISTICS:
            layout = layout.with_statistics(self.task.statistics_size)
        return Sealer(self.key, layout, self.task.settings.more_order)

    def _subject(self, round_number: int, kind: Kind | None = None) -> Subject:
        first_kind = Kind.STATISTICS if self.task.needs_statistics else Kind.INITIAL
        return Subject(
            kind=kind or (Kind.UPDATE if round_number else first_kind),
            job=self.name,
            settings_digest=self.task.settings.digest(),
            round=round_number,
        )


def _cannot_start(earlier: str, reason: str) -> DeclinedError:
    return DeclinedError(Cause.SETTINGS, f"This job cannot start from {earlier}. {reason}")
