"""What a site does for each instruction."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

import fedmore
from fedmore.errors import Cause, RefusalError
from fedmore.protocol.messages import (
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
from fedmore.protocol.rpc.connection import Connection
from fedmore.protocol.sealed import Sealed, identity
from fedmore.protocol.settings import Aggregate
from fedmore.protocol.status import OWN
from fedmore.system.logs import Log
from site_agent.home import SiteHome
from site_agent.jobs.evaluator import Evaluator
from site_agent.jobs.job import Model
from site_agent.jobs.preparation import PreparedJob, Preparer
from site_agent.jobs.sums import Sums
from site_agent.metrics import SiteMetrics
from site_agent.network import transfer
from site_agent.policy import contributions, past, publishing
from site_agent.seal.layout import STATISTICS
from site_agent.seal.receipt import Contribution, Past
from site_agent.seal.sealer import Draft
from site_agent.seal.tickets import GroupError
from site_agent.settings import DataSource
from site_agent.training import trainer
from site_agent.training.alone import train_alone
from tasks.base import Tensors
from tasks.catalogue import Catalogue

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
        preparer = Preparer(home, connection, log, self.share_of)
        self._check_and_prepare, self.forget_samples = preparer.prepare, preparer.forget
        self._sums = Sums(home, connection)
        self._evaluator = Evaluator(home, self.site, device, log, self._join)
        self._trained: tuple[tuple[str, Aggregate, str], Tensors] | None = None
        self._noted = ("", "")

    def share_of(self, source: DataSource, whole: Catalogue) -> Catalogue:
        """The part of a data set that is this site's."""
        return source.share_of(whole)

    def prepare(self, instruction: Prepare) -> Ready:
        prepared = self._check_and_prepare(instruction, afresh=True)
        trains = prepared.trains and not instruction.later
        samples = self._training_samples(instruction, prepared) if trains else 0
        return Ready(
            trains=trains,
            samples=publishing.published_count(
                samples, publishing.thresholds_of(prepared.settings)
            ),
            snapshot=prepared.dataset.snapshot,
            min_sites=contributions.min_sites(prepared.settings, prepared.job.task.settings),
            synthetic=prepared.dataset.synthetic,
            needs_statistics=prepared.job.task.needs_statistics,
            version=fedmore.__version__,
        )

    def initialise(self, instruction: Initialise) -> Uploaded:
        job = self._check_and_prepare(instruction).job
        if job.task.needs_statistics:
            raise RefusalError(Cause.SETTINGS, "This task starts from the sites' statistics.")
        first = job.first_model()
        part = Contribution(site=self.site, past=first.past)
        return self._send_alone(instruction, job.draft_first(first.weights, part), round=0)

    def summarise(self, instruction: Summarise) -> Uploaded:
        prepared = self._check_and_prepare(instruction)
        job, first = prepared.job, prepared.job.first_model()
        contribution = self._contribution(instruction, prepared, None, first.past)
        fewest = publishing.fewest_with_a_value(prepared.settings, job.task.settings.dataset_name)
        means = {STATISTICS: trainer.local_statistics(job.task, prepared.dataset, fewest)}
        return self._join(
            instruction, prepared, job.draft_first(first.weights | means, contribution)
        )

    def train(self, instruction: Train) -> Uploaded:
        prepared, parent = self._check_and_prepare(instruction), instruction.parent
        contributions.require_another_round(parent, prepared.job.task.settings)
        history = prepared.job.open(parent).past
        contribution = self._contribution(instruction, prepared, parent.identity, history)
        # Asked again, after a broken transfer or a restart of the coordinator, it only seals again.
        start = (instruction.job, parent, prepared.dataset.source_digest)
        if not self._trained or self._trained[0] != start:
            self._trained = None
            self._trained = start, self._train_round(prepared, parent)
        draft = prepared.job.draft_update(self._trained[1], parent, contribution)
        return self._join(instruction, prepared, draft)

    def evaluate(self, instruction: Evaluate) -> Evaluated:
        prepared, aggregate = self._check_and_prepare(instruction), instruction.aggregate
        model, split = prepared.job.model_at(aggregate), instruction.split
        if not instruction.later:
            prepared.job.note_evaluation(aggregate, split)
        return self._evaluator.evaluate(
            instruction,
            prepared,
            model,
            aggregate.identity,
            split,
            split == "test",
            round=aggregate.round,
        )

    def publish(self, instruction: Publish) -> Published:
        return self._evaluator.publish(self._check_and_prepare(instruction), instruction)

    def train_alone(self, instruction: TrainAlone) -> Evaluated:
        prepared = self._check_and_prepare(instruction)
        job, dataset = prepared.job, prepared.dataset
        contributions.require_cross_site(job.task.settings)
        self._training_samples(instruction, prepared)
        self._note_learning(prepared)
        first, guard = job.first_model(), self._guard(job.name, instruction.next_round)
        fewest = prepared.settings.min_samples
        weights = train_alone(
            job.task, job.key, first.weights, dataset, self.site, self._device, guard, fewest
        )
        model = Model(weights, first.past)
        # Consent is read again, since it may have been withdrawn in all that time.
        prepared = self._check_and_prepare(instruction)
        if prepared.settings.share_local_model:
            self._send_alone(instruction, job.draft_local(model, self.site), local=True)
        return self._evaluator.evaluate(
            instruction, prepared, model, OWN, "test", model_of=self.site
        )

    def evaluate_local(self, instruction: EvaluateLocal) -> Evaluated:
        prepared, author = self._check_and_prepare(instruction), instruction.author
        model = prepared.job.open_local(author, instruction.identity)
        return self._evaluator.evaluate(
            instruction, prepared, model, instruction.identity, "test", model_of=author
        )

    def _train_round(self, prepared: PreparedJob, parent: Aggregate) -> Tensors:
        job, strategy, number = prepared.job, prepared.job.strategy, parent.round + 1
        shared, seed = job.open(parent).weights, trainer.round_seed(job.task, self.site, number)
        job.follow(parent)
        start = strategy.start(shared, job.kept.own(parent.round))
        batches = self._guard(job.name, number)(
            trainer.training_batches(job.task, prepared.dataset, seed)
        )
        with self._metrics.training_seconds.time():
            model = trainer.EncryptedModel(
                job.task, job.key, start, self._device, seed, strategy.program()
            )
            trained = model.train(batches, progress=parent.round / job.task.settings.rounds)
            fewest = prepared.settings.min_samples
            trained |= trainer.tuned(job.task, model.infer, prepared.dataset, fewest)
        update, own = strategy.contribute(shared, trained)
        job.kept.hold_back(number, own, strategy.own_rounds_kept)
        self._log.info("trained", job=job.name, round=number)
        return update

    def _guard(self, job: str, number: int) -> Callable[[Iterable[Tensors]], Iterator[Tensors]]:
        still_wanted = self.watch(job, number)

        def guard(batches: Iterable[Tensors]) -> Iterator[Tensors]:
            for batch in batches:
                if not still_wanted():
                    raise RefusalError(Cause.STALE, "The job has moved on from this round.")
                yield batch

        return guard

    def _training_samples(self, instruction: Instruction, prepared: PreparedJob) -> int:
        if instruction.later or not prepared.trains:
            raise RefusalError(Cause.STALE, "The site only evaluates in this job.")
        contributions.require_named_sites(prepared.settings, prepared.job.task.settings)
        patients = len(set(prepared.dataset.patients("train")))
        contributions.require_enough_to_train(patients, prepared.settings)
        return prepared.dataset.count("train")

    def _note_learning(self, prepared: PreparedJob) -> None:
        if self._noted != (learning := (prepared.job.name, prepared.dataset.source_digest)):
            past.note_seen(self._home.vault, prepared.job.name, prepared.dataset.learned_from())
            self._noted = learning

    def _contribution(
        self, instruction: Instruction, prepared: PreparedJob, parent: str | None, history: Past
    ) -> Contribution:
        samples = self._training_samples(instruction, prepared)
        self._note_learning(prepared)
        return Contribution(
            site=self.site,
            samples=samples,
            min_sites=contributions.min_sites(prepared.settings, prepared.job.task.settings),
            parent=parent,
            past=history,
        )

    def _join(self, instruction: Instruction, prepared: PreparedJob, draft: Draft) -> Uploaded:
        subject = draft.subject

        def require_group(sites: Sequence[str]) -> None:
            if why := contributions.objection_to(sites, prepared.job.task.settings, subject.kind):
                raise GroupError(why)

        def on_sending(sealed: Sealed, sites: Sequence[str]) -> None:
            self._metrics.uploaded_bytes.inc(sealed.words.nbytes)
            if subject.kind.is_mean:
                self._note_sent(instruction, sealed, round=subject.round, sites=sites)

        self._sums.join(
            instruction.token,
            draft,
            require_group=require_group,
            on_sending=on_sending,
            # The administrator may have rejected the job, or removed the data, in all that time.
            before_release=lambda: self._check_and_prepare(instruction),
        )
        return Uploaded()

    def _send_alone(self, instruction: Instruction, draft: Draft, **what: object) -> Uploaded:
        self._note_sent(instruction, sealed := draft.attempt().seal_alone(), **what)
        transfer.upload(self._connection, instruction.token, sealed, with_receipt=True)
        self._metrics.uploaded_bytes.inc(sealed.words.nbytes)
        return Uploaded()

    def _note_sent(self, instruction: Instruction, sealed: Sealed, **what: object) -> None:
        size, receipt = sealed.header.file_size, identity(sealed.receipts)
        self._home.audit.record(
            "sent_model", job=instruction.job, **what, bytes=size, receipt=receipt
        )
