"""What a site does for each instruction."""

from collections.abc import Callable, Iterable, Iterator

import torch

import fedmore
from fedmore.logs import Log
from fedmore.messages import (
    Cause,
    Contribute,
    DeclinedError,
    Evaluate,
    Evaluated,
    EvaluateLocal,
    Initialise,
    Instruction,
    Prepare,
    Ready,
    Summarise,
    Train,
    TrainAlone,
    Uploaded,
)
from fedmore.rpc.connection import Connection
from fedmore.sealed import Sealed, identity
from fedmore.settings import Aggregate
from fedmore.totals import pool
from site_agent import policy, training, transfer
from site_agent.alone import train_alone
from site_agent.engagement import Engagement, Engager
from site_agent.home import SiteHome
from site_agent.metrics import SiteMetrics
from site_agent.seal.layout import STATISTICS
from site_agent.seal.receipt import Contribution
from tasks.base import Tensors
from tasks.catalogue import Split

StillWanted = Callable[[str, int], Callable[[], bool]]
"""For a job and round that work is starting on, a test of whether they are still the next."""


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
        self.site = connection.credential.name
        self.watch = watch
        self._home = home
        self._connection = connection
        self._device = device
        self._log = log
        self._metrics = metrics
        self._check_and_engage = Engager(home, connection, log).engage
        self._trained: tuple[tuple[str, Aggregate, str], Tensors] | None = None

    def prepare(self, instruction: Prepare) -> Ready:
        engaged = self._check_and_engage(instruction, afresh=True)
        return Ready(
            samples=engaged.dataset.count("train") if instruction.to_train else 0,
            min_sites=engaged.settings.min_sites,
            synthetic=engaged.dataset.synthetic,
            needs_statistics=engaged.job.task.needs_statistics,
            version=fedmore.__version__,
        )

    def initialise(self, instruction: Initialise) -> Uploaded:
        job = self._check_and_engage(instruction).job
        if job.task.needs_statistics:
            raise DeclinedError(Cause.SETTINGS, "This task starts from the sites' statistics.")
        shared = job.strategy.begin(job.first_weights())
        return self._upload(
            instruction, job.seal(shared, 0, Contribution.alone(self.site)), round=0
        )

    def summarise(self, instruction: Summarise) -> Uploaded:
        engaged = self._check_and_engage(instruction)
        job, contribution = engaged.job, self._contribution(instruction, engaged, parent=None)
        shared = job.strategy.begin(job.first_weights())
        shared[STATISTICS] = training.local_statistics(job.task, engaged.dataset)
        return self._upload(instruction, job.seal(shared, 0, contribution), round=0)

    def train(self, instruction: Train) -> Uploaded:
        engaged, parent = self._check_and_engage(instruction), instruction.parent
        policy.check_round(instruction, engaged.job.task.settings.rounds)
        contribution = self._contribution(instruction, engaged, parent.identity)
        # Asked again, after a broken transfer or a restart of the coordinator, it only seals again.
        start = (instruction.job, parent, engaged.dataset.source_digest)
        if not self._trained or self._trained[0] != start:
            self._trained = None
            self._trained = start, self._train_round(engaged, parent)
        sealed = engaged.job.seal(self._trained[1], parent.round + 1, contribution)
        return self._upload(instruction, sealed, round=parent.round + 1)

    def evaluate(self, instruction: Evaluate) -> Evaluated:
        engaged, aggregate = self._check_and_engage(instruction), instruction.aggregate
        job, split = engaged.job, instruction.split
        weights = job.model_at(aggregate)
        if instruction.scheduled:
            job.note_evaluation(aggregate, split)
        return self._score(
            engaged, weights, split, baselines=split == "test", round=aggregate.round
        )

    def train_alone(self, instruction: TrainAlone) -> Evaluated:
        engaged = self._check_and_engage(instruction)
        job, dataset = engaged.job, engaged.dataset
        policy.check_alone(job.task.settings, dataset.count("train"))
        guard = self._guard(job.name, instruction.next_round)
        weights = train_alone(
            job.task, job.key, job.first_weights(), dataset, self.site, self._device, guard
        )
        # Consent is read again, since it may have been withdrawn in all that time.
        if self._check_and_engage(instruction).settings.share_local_model:
            self._upload(instruction, job.seal_local(weights, self.site), local=True)
        return self._score(engaged, weights, "test", model_of=self.site)

    def evaluate_local(self, instruction: EvaluateLocal) -> Evaluated:
        engaged = self._check_and_engage(instruction)
        weights = engaged.job.open_local(instruction.author, instruction.identity)
        return self._score(engaged, weights, "test", model_of=instruction.author)

    def _train_round(self, engaged: Engagement, parent: Aggregate) -> Tensors:
        job, strategy, number = engaged.job, engaged.job.strategy, parent.round + 1
        shared, seed = job.open(parent), training.round_seed(job.task, self.site, number)
        job.follow(parent)
        start = strategy.start(shared, job.keeper.own(parent.round))
        batches = self._guard(job.name, number)(
            training.training_batches(job.task, engaged.dataset, seed)
        )
        with self._metrics.training_seconds.time():
            model = training.EncryptedModel(
                job.task, job.key, start, self._device, seed, strategy.program()
            )
            trained = model.train(batches, progress=parent.round / job.task.settings.rounds)
        update, own = strategy.contribute(shared, trained)
        job.keeper.hold_back(number, own, strategy.own_rounds_kept)
        self._log.info("trained", job=job.name, round=number)
        return update

    def _guard(self, job: str, number: int) -> Callable[[Iterable[Tensors]], Iterator[Tensors]]:
        still_wanted = self.watch(job, number)

        def guard(batches: Iterable[Tensors]) -> Iterator[Tensors]:
            for batch in batches:
                if not still_wanted():
                    raise DeclinedError(Cause.STALE, "The job has moved on from this round.")
                yield batch

        return guard

    def _score(
        self,
        engaged: Engagement,
        weights: Tensors,
        split: Split,
        baselines: bool = False,
        **what: object,
    ) -> Evaluated:
        job, dataset = engaged.job, engaged.dataset
        if dataset.count(split) < engaged.settings.min_samples:
            self._log.info("withheld_totals", split=split, reason="min_samples")
            return Evaluated(totals=None)
        model = training.EncryptedModel(job.task, job.key, weights, self._device)
        totals = training.evaluate(job.task, model, dataset, split)
        if baselines and (
            classical := training.evaluate_baselines(job.task, dataset, self._device)
        ):
            totals = pool([totals, classical])
        self._home.audit.record(
            "sent_totals", job=job.name, **what, split=split, samples=dataset.count(split)
        )
        return Evaluated(totals=totals)

    def _contribution(
        self, instruction: Contribute, engaged: Engagement, parent: str | None
    ) -> Contribution:
        policy.check_contribution(instruction, engaged.dataset.count("train"), engaged.settings)
        return Contribution(
            site=self.site,
            samples=instruction.samples,
            total=instruction.total,
            min_sites=engaged.settings.min_sites,
            parent=parent,
        )

    def _upload(self, instruction: Instruction, sealed: Sealed, **what: object) -> Uploaded:
        size, receipt = sealed.header.file_size, identity(sealed.receipts)
        self._home.audit.record(
            "sent_model", job=instruction.job, **what, bytes=size, receipt=receipt
        )
        transfer.upload(self._connection, instruction.ticket, sealed)
        self._metrics.uploaded_bytes.inc(size)
        return Uploaded()
