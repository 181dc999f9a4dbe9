"""One job at one site: the models that it opens, and those that it seals."""

from typing import Any

from fedmore.messages import Aggregate
from fedmore.rpc.connection import Connection
from fedmore.sealed import Sealed, identity
from site_agent import transfer
from site_agent.home import SiteHome
from site_agent.model_file import ModelFile, Provenance
from site_agent.seal.layout import STATISTICS, Layout
from site_agent.seal.receipt import Contribution, Kind, RejectedError, Subject
from site_agent.seal.sealer import Sealer
from site_agent.training import build_model
from site_agent.vault import DamagedVaultError
from tasks.base import Task, Tensors


class Job:
    def __init__(self, home: SiteHome, name: str, task: Task[Any]) -> None:
        self.name = name
        self.task = task
        self.key = home.shared_key()
        self._home = home
        self._ledger = home.ledger
        self._layout = Layout.of(build_model(task), task.weight_bound)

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
        subject = self._subject(aggregate.round)
        sealer = self._sealer(subject)
        unverified = transfer.download(connection, self.name, aggregate, sealer.word_count)
        if identity(unverified.receipts) != aggregate.identity:
            raise RejectedError("it is not the one that was named")
        weights = sealer.open(unverified, subject=subject)
        if subject.kind == Kind.STATISTICS:
            weights = self._adopt_statistics(weights)
        provenance = Provenance(
            job=self.name,
            settings=self.task.settings.as_given(),
            aggregate=aggregate,
            synthetic=self._ledger.entry(self.name).synthetic,
        )
        model = ModelFile(provenance, weights)
        if self._ledger.note_opened(self.name, aggregate):
            self._home.vault.put(f"model.{self.name}", model.to_bytes())
        return model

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
        first_kind = Kind.STATISTICS if self.task.statistics_size else Kind.INITIAL
        return Subject(
            kind=Kind.UPDATE if round_number else first_kind,
            job=self.name,
            settings_digest=self.task.settings.digest(),
            round=round_number,
        )
