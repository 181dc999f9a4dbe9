"""One job at one site: the models that it opens, and those that it seals."""

from typing import Any

from fedmore.errors import FedmoreError
from fedmore.messages import Cause, DeclinedError
from fedmore.rpc.connection import Connection, RefusedError, UnreachableError
from fedmore.sealed import Sealed, identity
from fedmore.settings import Aggregate
from site_agent import transfer
from site_agent.home import SiteHome
from site_agent.model_file import ModelFile, Provenance
from site_agent.seal.layout import STATISTICS, Layout
from site_agent.seal.receipt import Contribution, Kind, RejectedError, Subject
from site_agent.seal.sealer import Sealer
from site_agent.training import build_model, initial_weights
from site_agent.vault import DamagedVaultError
from tasks.base import Task, Tensors
from tasks.registry import load_task


class Job:
    def __init__(self, home: SiteHome, name: str, task: Task[Any]) -> None:
        self.name = name
        self.task = task
        self.key = home.shared_key()
        self._home = home
        self._ledger = home.ledger
        self._layout = Layout.of(build_model(task), task.weight_bound)

    @property
    def needs_statistics(self) -> bool:
        """An earlier job's model comes with the statistics that it was trained on."""
        return bool(self.task.statistics_size) and not self.task.settings.start_from

    def seal(self, weights: Tensors, round_number: int, contribution: Contribution) -> Sealed:
        subject = self._subject(round_number)
        return self._sealer(subject).seal(weights, subject=subject, contribution=contribution)

    def kept_model(self) -> ModelFile | None:
        """The furthest model that this site has opened."""
        content = self._home.vault.get(f"model.{self.name}")
        return ModelFile.from_bytes(content, f"The model of {self.name}") if content else None

    def open(self, connection: Connection, aggregate: Aggregate) -> ModelFile:
        """Fetch and verify an aggregate, unless it is the one in the vault."""
        try:
            if (kept := self.kept_model()) and kept.provenance.aggregate == aggregate:
                return kept
        except DamagedVaultError:
            pass  # Fetched again below.
        model = self._fetch(connection, aggregate)
        if self._ledger.note_opened(self.name, aggregate):
            self._home.vault.put(f"model.{self.name}", model.to_bytes())
        return model

    def first_weights(self, connection: Connection) -> Tensors:
        """Fresh, or those of the earlier job that the settings name."""
        settings = self.task.settings
        if not (settings.start_from and settings.start_aggregate):
            return initial_weights(self.task)
        try:
            task = load_task(transfer.job_brief(connection, settings.start_from).settings)
            settings.require_same_model(task.settings)
            earlier = Job(self._home, settings.start_from, task)
            if earlier._layout != self._layout:
                raise FedmoreError("Its model has other layers.", "Repeat its settings.")
            weights = earlier._verify(connection, settings.start_aggregate)
        except (UnreachableError, RefusedError):
            raise
        except FedmoreError as error:
            reason = f"This job cannot start from {settings.start_from}. {error}"
            raise DeclinedError(Cause.SETTINGS, reason) from None
        self._home.audit.record("started_from", job=self.name, earlier=settings.start_from)
        return weights

    def _fetch(self, connection: Connection, aggregate: Aggregate) -> ModelFile:
        provenance = Provenance(
            job=self.name,
            settings=self.task.settings.as_given(),
            aggregate=aggregate,
            synthetic=self._ledger.entry(self.name).synthetic,
        )
        return ModelFile(provenance, self._verify(connection, aggregate))

    def _verify(self, connection: Connection, aggregate: Aggregate) -> Tensors:
        subject = self._subject(aggregate.round)
        sealer = self._sealer(subject)
        unverified = transfer.download(connection, self.name, aggregate, sealer.word_count)
        if identity(unverified.receipts) != aggregate.identity:
            raise RejectedError("it is not the one that was named")
        weights = sealer.open(unverified, subject=subject)
        return self._adopt_statistics(weights) if subject.kind == Kind.STATISTICS else weights

    def _adopt_statistics(self, opened: Tensors) -> Tensors:
        model, means = build_model(self.task), opened.pop(STATISTICS)
        model.load_state_dict(opened)
        self.task.adopt_statistics(model, means)
        return model.state_dict()

    def _sealer(self, subject: Subject) -> Sealer:
        layout = self._layout
        if subject.kind == Kind.STATISTICS:
            layout = layout.with_statistics(self.task.statistics_size)
        return Sealer(self.key, layout, self.task.settings.more_order)

    def _subject(self, round_number: int) -> Subject:
        first_kind = Kind.STATISTICS if self.needs_statistics else Kind.INITIAL
        return Subject(
            kind=Kind.UPDATE if round_number else first_kind,
            job=self.name,
            settings_digest=self.task.settings.digest(),
            round=round_number,
        )
