"""One job at one site: the models that it opens, and those that it seals."""

from dataclasses import dataclass
from typing import Any

from fedmore.errors import Cause, FedmoreError, RefusalError, SealError
from fedmore.protocol.rpc.connection import Connection
from fedmore.protocol.sealed import Sealed, identity
from fedmore.protocol.settings import Aggregate
from site_agent.home import SiteHome
from site_agent.network import transfer
from site_agent.policy.contributions import require_jobs_sites
from site_agent.policy.past import note_missing_records, past_in
from site_agent.policy.secrets import Secrets
from site_agent.seal.counts import Counts
from site_agent.seal.layout import STATISTICS, Layout
from site_agent.seal.receipt import Contribution, Kind, Past, Receipt, Subject
from site_agent.seal.sealer import Sealer
from site_agent.storage.models import KeptModels
from site_agent.training.strategies import choose_strategy
from site_agent.training.trainer import build_model, initial_weights, with_statistics
from tasks.base import Task, Tensors
from tasks.catalogue import Split
from tasks.registry import load_task


@dataclass(frozen=True)
class Model:
    weights: Tensors
    past: Past


class Job:
    def __init__(self, home: SiteHome, connection: Connection, name: str, task: Task[Any]) -> None:
        model = build_model(task)
        self.name = name
        self.task = task
        self.key = home.shared_key()
        self.strategy = choose_strategy(task, model)
        self.kept = KeptModels(home.vault, home.ledger, name)
        self.counts = Counts(self.key, name, task.settings.digest())
        self.totals_subject = self._subject(0, Kind.TOTALS)
        self._home = home
        self._connection = connection
        self._layout = Layout.of(model, task.weight_bound)
        self._opened: tuple[Aggregate, Model] | None = None

    def seal(self, shared: Tensors, round_number: int, contribution: Contribution) -> Sealed:
        subject = self._subject(round_number)
        return self._sealer(subject).seal(shared, subject=subject, contribution=contribution)

    def open(self, aggregate: Aggregate) -> Model:
        """What all sites share after a round: fetched and verified, unless it just has been."""
        if not self._opened or self._opened[0] != aggregate:
            self._opened = None
            subject = self._subject(aggregate.round)
            opened, _ = self._verify(aggregate.identity, subject)
            shared = opened.weights
            if subject.kind == Kind.STATISTICS:
                means, weights = shared.pop(STATISTICS), self.strategy.weights(shared, {})
                shared |= with_statistics(self.task, weights, means)
            elif subject.kind == Kind.UPDATE:
                shared = self.strategy.conclude(shared, aggregate.round)
            self._opened = aggregate, Model(shared, opened.past)
        return self._opened[1]

    def model_at(self, aggregate: Aggregate) -> Model:
        """With the weights that this site uses after that round."""
        shared, own = self.open(aggregate), self.kept.own(aggregate.round)
        return Model(self.strategy.weights(shared.weights, own), shared.past)

    def follow(self, aggregate: Aggregate) -> None:
        """Note that the job has come this far, and keep its model for export."""
        weights = self.model_at(aggregate).weights
        if self._home.ledger.note_opened(self.name, aggregate):
            self.kept.keep(aggregate, weights)

    def note_evaluation(self, aggregate: Aggregate, split: Split) -> None:
        """What a job tests is its model, which may be an earlier round than its last."""
        if split == "validation" or not self.task.settings.chosen_by:
            self.follow(aggregate)
        if split == "test" and self._home.ledger.note_result(
            self.name, aggregate, self.task.settings
        ):
            self.kept.keep(aggregate, self.model_at(aggregate).weights)

    def seal_local(self, model: Model, site: str) -> Sealed:
        subject, part = self._subject(0, Kind.LOCAL), Contribution.alone(site, model.past)
        return self._sealer(subject).seal(model.weights, subject=subject, contribution=part)

    def open_local(self, author: str, name: str) -> Model:
        model, sites = self._verify(name, self._subject(0, Kind.LOCAL))
        if sites != [author]:
            raise SealError(f"it is not the model of {author} alone")
        return model

    def first_model(self) -> Model:
        """Fresh, or that of the earlier job that the settings name."""
        settings = self.task.settings
        if not (settings.start_from and settings.start_aggregate):
            seed = Secrets.of(self._home.vault).initial_seed(self.key, settings.seed)
            return Model(initial_weights(self.task, seed), {})
        earlier = self._earlier(settings.start_from)
        try:
            shared = earlier.open(settings.start_aggregate)
        except SealError as error:
            raise _cannot_start(
                earlier.name, f"{error} A change of the shared key since that job does this."
            ) from None
        self._home.audit.record("started_from", job=self.name, earlier=earlier.name)
        return Model(earlier.strategy.weights(shared.weights, {}), shared.past)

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

    def _verify(self, name: str, subject: Subject) -> tuple[Model, list[str]]:
        """What is sealed under that name, and by which sites."""
        unverified = self._fetch(name, subject)
        receipts = [Receipt.authenticate(self.key, receipt) for receipt in unverified.receipts]
        parts = [receipt.contribution for receipt in receipts]
        if subject.kind.is_mean:
            require_jobs_sites(parts, self.task.settings)
        model = Model(self._sealer(subject).open(unverified, subject=subject), past_in(receipts))
        note_missing_records(self._home.vault, self._connection.credential.name, model.past)
        return model, [part.site for part in parts]

    def _fetch(self, name: str, subject: Subject) -> Sealed:
        unverified = transfer.download(
            self._connection, self.name, name, self._sealer(subject).word_count
        )
        if identity(unverified.receipts) != name:
            raise SealError("it is not the one that was named")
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


def _cannot_start(earlier: str, reason: str) -> RefusalError:
    return RefusalError(Cause.SETTINGS, f"This job cannot start from {earlier}. {reason}")
