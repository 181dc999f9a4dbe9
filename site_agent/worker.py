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
    Publish,
    Published,
    Ready,
    Summarise,
    Train,
    TrainAlone,
    Uploaded,
)
from fedmore.rpc.connection import Connection
from fedmore.sealed import Sealed, identity
from fedmore.settings import Aggregate
from fedmore.status import OWN
from site_agent import training, transfer
from site_agent.alone import train_alone
from site_agent.engagement import Engagement, Engager
from site_agent.evaluator import Evaluator
from site_agent.home import SiteHome
from site_agent.job import Model
from site_agent.metrics import SiteMetrics
from site_agent.policy import contributions, past, publishing
from site_agent.seal.layout import STATISTICS
from site_agent.seal.receipt import Contribution, Past
from tasks.base import Tensors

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
        self._evaluator = Evaluator(home, self.site, device, log)
        self._trained: tuple[tuple[str, Aggregate, str], Tensors] | None = None
        self._noted = ("", "")

    def prepare(self, instruction: Prepare) -> Ready:
        engaged = self._check_and_engage(instruction, afresh=True)
        trains = engaged.trains and not instruction.later
        samples = self._training_samples(instruction, engaged) if trains else 0
        return Ready(
            count=engaged.job.counts.seal(self.site, samples) if trains else b"",
            samples=publishing.published_count(samples, publishing.thresholds_of(engaged.settings)),
            snapshot=engaged.dataset.snapshot,
            min_sites=engaged.settings.min_sites,
            synthetic=engaged.dataset.synthetic,
            needs_statistics=engaged.job.task.needs_statistics,
            version=fedmore.__version__,
        )

    def initialise(self, instruction: Initialise) -> Uploaded:
        job = self._check_and_engage(instruction).job
        if job.task.needs_statistics:
            raise DeclinedError(Cause.SETTINGS, "This task starts from the sites' statistics.")
        first = job.first_model()
        part = Contribution.alone(self.site, first.past)
        return self._upload(
            instruction, job.seal(job.strategy.begin(first.weights), 0, part), round=0
        )

    def summarise(self, instruction: Summarise) -> Uploaded:
        engaged = self._check_and_engage(instruction)
        job, first = engaged.job, engaged.job.first_model()
        contribution = self._contribution(instruction, engaged, None, first.past)
        shared = job.strategy.begin(first.weights)
        fewest = engaged.settings.min_samples
        shared[STATISTICS] = training.local_statistics(job.task, engaged.dataset, fewest)
        return self._upload(instruction, job.seal(shared, 0, contribution), round=0)

    def train(self, instruction: Train) -> Uploaded:
        engaged, parent = self._check_and_engage(instruction), instruction.parent
        contributions.require_another_round(parent, engaged.job.task.settings)
        history = engaged.job.open(parent).past
        contribution = self._contribution(instruction, engaged, parent.identity, history)
        # Asked again, after a broken transfer or a restart of the coordinator, it only seals again.
        start = (instruction.job, parent, engaged.dataset.source_digest)
        if not self._trained or self._trained[0] != start:
            self._trained = None
            self._trained = start, self._train_round(engaged, parent)
        # The administrator may have rejected the job, or removed the data, in all that time.
        self._check_and_engage(instruction)
        sealed = engaged.job.seal(self._trained[1], parent.round + 1, contribution)
        return self._upload(instruction, sealed, round=parent.round + 1)

    def evaluate(self, instruction: Evaluate) -> Evaluated:
        engaged, aggregate = self._check_and_engage(instruction), instruction.aggregate
        model, split = engaged.job.model_at(aggregate), instruction.split
        if not instruction.later:
            engaged.job.note_evaluation(aggregate, split)
        return self._evaluator.evaluate(
            engaged, model, aggregate.identity, split, split == "test", round=aggregate.round
        )

    def publish(self, instruction: Publish) -> Published:
        return self._evaluator.publish(self._check_and_engage(instruction), instruction)

    def train_alone(self, instruction: TrainAlone) -> Evaluated:
        engaged = self._check_and_engage(instruction)
        job, dataset = engaged.job, engaged.dataset
        contributions.require_cross_site(job.task.settings)
        self._training_samples(instruction, engaged)
        self._note_learning(engaged)
        first, guard = job.first_model(), self._guard(job.name, instruction.next_round)
        weights = train_alone(
            job.task, job.key, first.weights, dataset, self.site, self._device, guard
        )
        model = Model(weights, first.past)
        # Consent is read again, since it may have been withdrawn in all that time.
        engaged = self._check_and_engage(instruction)
        if engaged.settings.share_local_model:
            self._upload(instruction, job.seal_local(model, self.site), local=True)
        return self._evaluator.evaluate(engaged, model, OWN, "test", model_of=self.site)

    def evaluate_local(self, instruction: EvaluateLocal) -> Evaluated:
        engaged, author = self._check_and_engage(instruction), instruction.author
        model = engaged.job.open_local(author, instruction.identity)
        return self._evaluator.evaluate(
            engaged, model, instruction.identity, "test", model_of=author
        )

    def _train_round(self, engaged: Engagement, parent: Aggregate) -> Tensors:
        job, strategy, number = engaged.job, engaged.job.strategy, parent.round + 1
        shared, seed = job.open(parent).weights, training.round_seed(job.task, self.site, number)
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

    def _training_samples(self, instruction: Instruction, engaged: Engagement) -> int:
        if instruction.later or not engaged.trains:
            raise DeclinedError(Cause.STALE, "The site only evaluates in this job.")
        patients = len(set(engaged.dataset.patients("train")))
        contributions.require_enough_to_train(patients, engaged.settings)
        return engaged.dataset.count("train")

    def _note_learning(self, engaged: Engagement) -> None:
        if self._noted != (learning := (engaged.job.name, engaged.dataset.source_digest)):
            past.note_seen(self._home.vault, engaged.job.name, engaged.dataset.learned_from())
            self._noted = learning

    def _contribution(
        self, instruction: Contribute, engaged: Engagement, parent: str | None, history: Past
    ) -> Contribution:
        samples = self._training_samples(instruction, engaged)
        counts = engaged.job.counts.open(instruction.counts)
        contributions.require_place(counts, self.site, samples, engaged.settings)
        self._note_learning(engaged)
        return Contribution(
            site=self.site,
            samples=samples,
            total=sum(counts.values()),
            min_sites=engaged.settings.min_sites,
            parent=parent,
            past=history,
        )

    def _upload(self, instruction: Instruction, sealed: Sealed, **what: object) -> Uploaded:
        size, receipt = sealed.header.file_size, identity(sealed.receipts)
        self._home.audit.record(
            "sent_model", job=instruction.job, **what, bytes=size, receipt=receipt
        )
        transfer.upload(self._connection, instruction.ticket, sealed)
        self._metrics.uploaded_bytes.inc(size)
        return Uploaded()
