"""What a site does for each instruction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from fedmore.errors import FedmoreError
from fedmore.files import is_disk_full
from fedmore.logs import Log
from fedmore.messages import (
    Cause,
    Contribute,
    DeclinedError,
    Evaluate,
    Evaluated,
    Initialise,
    Instruction,
    Prepare,
    Ready,
    Summarise,
    Train,
    Uploaded,
)
from fedmore.rpc.connection import Connection
from fedmore.sealed import Sealed, identity
from fedmore.settings import Aggregate
from fedmore.totals import pool
from site_agent import policy, training, transfer
from site_agent.dataset import Dataset
from site_agent.home import SiteHome
from site_agent.job import Job
from site_agent.metrics import SiteMetrics
from site_agent.seal.layout import STATISTICS
from site_agent.seal.receipt import Contribution
from site_agent.settings import DataSource, SiteSettings
from tasks.base import Task, Tensors

StillWanted = Callable[[str, int], Callable[[], bool]]
"""For a job and round that work is starting on, a test of whether they are still the next."""


@dataclass(frozen=True)
class _Engagement:
    job: Job
    source: DataSource
    dataset: Dataset


class Worker:
    def __init__(
        self,
        home: SiteHome,
        connection: Connection,
        device: torch.device,
        watch: StillWanted,
        log: Log,
        metrics: SiteMetrics,
    ) -> None:
        self._home = home
        self._connection = connection
        self._device = device
        self._watch = watch
        self._log = log
        self._metrics = metrics
        self._site = connection.credential.name
        self._ledger = home.ledger
        self._fingerprint = home.shared_key().fingerprint
        self._engagement: _Engagement | None = None
        self._trained: tuple[tuple[str, Aggregate, str], Tensors] | None = None

    def prepare(self, instruction: Prepare) -> Ready:
        self._engagement = None
        job, dataset, settings = self._engage(instruction)
        return Ready(
            samples=dataset.count("train"),
            min_sites=settings.min_sites,
            synthetic=dataset.synthetic,
            needs_statistics=job.needs_statistics,
        )

    def initialise(self, instruction: Initialise) -> Uploaded:
        job, _, _ = self._engage(instruction)
        if job.needs_statistics:
            raise DeclinedError(Cause.SETTINGS, "This task starts from the sites' statistics.")
        weights = job.first_weights(self._connection)
        alone = Contribution(site=self._site, samples=1, total=1, min_sites=1, parent=None)
        return self._upload(instruction, 0, job.seal(weights, 0, alone))

    def summarise(self, instruction: Summarise) -> Uploaded:
        job, dataset, settings = self._engage(instruction)
        contribution = self._contribution(instruction, dataset, settings, parent=None)
        statistics = {STATISTICS: training.local_statistics(job.task, dataset)}
        weights = training.initial_weights(job.task)
        return self._upload(instruction, 0, job.seal(weights | statistics, 0, contribution))

    def train(self, instruction: Train) -> Uploaded:
        job, dataset, settings = self._engage(instruction)
        policy.check_round(instruction, job.task.settings.rounds)
        number = instruction.parent.round + 1
        contribution = self._contribution(
            instruction, dataset, settings, instruction.parent.identity
        )
        # Asked again, after a broken transfer or a restart of the coordinator, it only seals again.
        start = (job.name, instruction.parent, dataset.source_digest)
        if not self._trained or self._trained[0] != start:
            self._trained = None
            parent = job.open(self._connection, instruction.parent).weights
            self._trained = start, self._train_round(job, dataset, parent, number)
        return self._upload(instruction, number, job.seal(self._trained[1], number, contribution))

    def evaluate(self, instruction: Evaluate) -> Evaluated:
        job, dataset, settings = self._engage(instruction)
        weights = job.open(self._connection, instruction.aggregate).weights
        if dataset.count(instruction.split) < settings.min_samples:
            self._log.info("withheld_totals", split=instruction.split, reason="min_samples")
            return Evaluated(totals=None)
        model = training.EncryptedModel(job.task, job.key, weights, self._device)
        totals = training.evaluate(job.task, model, dataset, instruction.split)
        if instruction.split == "test" and (
            baselines := training.evaluate_baselines(job.task, dataset, self._device)
        ):
            totals = pool([totals, baselines])
        self._home.audit.record(
            "sent_totals",
            job=job.name,
            round=instruction.aggregate.round,
            split=instruction.split,
            samples=dataset.count(instruction.split),
        )
        return Evaluated(totals=totals)

    def _contribution(
        self, instruction: Contribute, dataset: Dataset, settings: SiteSettings, parent: str | None
    ) -> Contribution:
        policy.check_contribution(instruction, dataset.count("train"), settings)
        return Contribution(
            site=self._site,
            samples=instruction.samples,
            total=instruction.total,
            min_sites=settings.min_sites,
            parent=parent,
        )

    def _train_round(self, job: Job, dataset: Dataset, parent: Tensors, number: int) -> Tensors:
        seed = training.round_seed(job.task, self._site, number)
        still_wanted = self._watch(job.name, number)

        def batches() -> Iterator[Tensors]:
            for batch in training.training_batches(job.task, dataset, seed):
                if not still_wanted():
                    raise DeclinedError(Cause.STALE, "The job has moved on from this round.")
                yield batch

        with self._metrics.training_seconds.time():
            model = training.EncryptedModel(job.task, job.key, parent, self._device, seed)
            weights = model.train(batches(), progress=(number - 1) / job.task.settings.rounds)
        self._log.info("trained", job=job.name, round=number)
        return weights

    def _upload(self, instruction: Instruction, number: int, sealed: Sealed) -> Uploaded:
        size = sealed.header.file_size
        self._home.audit.record(
            "sent_model",
            job=instruction.job,
            round=number,
            bytes=size,
            receipt=identity(sealed.receipts),
        )
        transfer.upload(self._connection, instruction.ticket, sealed)
        self._metrics.uploaded_bytes.inc(size)
        return Uploaded()

    def _engage(self, instruction: Instruction) -> tuple[Job, Dataset, SiteSettings]:
        """Check local policy, read afresh so that an edit needs no restart, and get the data."""
        try:
            settings = self._home.read_settings()
        except FedmoreError as error:
            raise DeclinedError(Cause.POLICY, "The site's settings file has a mistake.") from error
        task = policy.admit(instruction, settings, self._ledger, self._fingerprint)
        source = settings.data[task.settings.task]
        current = self._engagement
        if not current or (current.job.name, current.source) != (instruction.job, source):
            dataset = self._prepare_data(task, source)
            if dataset.synthetic:
                self._ledger.note_synthetic(instruction.job)
            job = Job(self._home, instruction.job, task)
            current = self._engagement = _Engagement(job, source, dataset)
        policy.check_samples(current.dataset.count("train"), settings)
        return current.job, current.dataset, settings

    def _prepare_data(self, task: Task[Any], source: DataSource) -> Dataset:
        try:
            catalogue = task.scan(self._home.data_path(source)).part(*source.part)
            dataset = Dataset.prepare(self._home.vault, task, catalogue)
        except (FedmoreError, OSError) as error:
            if is_disk_full(error):
                raise
            reason = "The site cannot read its data. Its log has the details."
            raise DeclinedError(Cause.DATA, reason) from error
        self._log.info("prepared", used=len(catalogue.records), skipped=len(catalogue.skipped))
        return dataset
