"""A job that this site has admitted, with the data that it uses for it."""

from dataclasses import dataclass

from fedmore.errors import FedmoreError
from fedmore.files import is_disk_full
from fedmore.logs import Log
from fedmore.messages import Cause, Contribute, DeclinedError, Instruction, Prepare, TrainAlone
from fedmore.rpc.connection import Connection
from site_agent import policy
from site_agent.dataset import Dataset
from site_agent.home import SiteHome
from site_agent.job import Job
from site_agent.seen import note_seen, seen_by
from site_agent.settings import DataSource, SiteSettings
from tasks.dealing import fold, held_out, tested_without


@dataclass(frozen=True)
class Engagement:
    job: Job
    dataset: Dataset
    settings: SiteSettings


@dataclass
class _Prepared:
    job: Job
    source: DataSource
    dataset: Dataset
    unnoted: set[str]
    """The patients that it would learn from, until it has."""


class Engager:
    def __init__(self, home: SiteHome, connection: Connection, log: Log) -> None:
        self._home = home
        self._connection = connection
        self._log = log
        self._fingerprint = home.shared_key().fingerprint
        self._current: _Prepared | None = None

    def engage(self, instruction: Instruction, *, afresh: bool = False) -> Engagement:
        """Check local policy, read again so that an edit needs no restart, and get the data."""
        try:
            settings = self._home.read_settings()
        except FedmoreError as error:
            raise DeclinedError(Cause.POLICY, "The site's settings file has a mistake.") from error
        task = policy.admit(instruction, settings, self._home.ledger, self._fingerprint)
        source = settings.data[task.settings.task]
        site = self._connection.credential.name
        only_evaluates = source.evaluate_only or site in task.settings.evaluation_sites
        current = None if afresh else self._current
        if not current or (current.job.name, current.source) != (instruction.job, source):
            self._current = None
            job = Job(self._home, self._connection, instruction.job, task)
            current = self._current = self._prepare(job, source, only_evaluates)
            if current.dataset.synthetic:
                self._home.ledger.note_synthetic(instruction.job)
        learns = isinstance(instruction, Contribute | TrainAlone)
        will_learn = isinstance(instruction, Prepare) and instruction.to_train
        if (learns or will_learn) and not only_evaluates:
            policy.check_samples(current.dataset.count("train"), settings)
        if learns and current.unnoted:
            note_seen(self._home.vault, instruction.job, current.unnoted)
            current.unnoted = set()
        return Engagement(current.job, current.dataset, settings)

    def _prepare(self, job: Job, source: DataSource, only_evaluates: bool) -> _Prepared:
        task, vault = job.task, self._home.vault
        for ancestor in task.settings.ancestors:
            note_seen(vault, job.name, seen_by(vault, ancestor))
        try:
            catalogue = source.share_of(task.scan(self._home.data_path(source)))
            if task.settings.fold:
                catalogue = fold(catalogue, task.settings.fold, task.settings.folds)
            if only_evaluates:
                catalogue = held_out(catalogue, all_of_it=not task.settings.fold)
            fair = tested_without(catalogue, seen_by(vault, job.name))
            dataset = Dataset.prepare(vault, task, fair)
        except (FedmoreError, OSError) as error:
            if is_disk_full(error):
                raise
            reason = "The site cannot read its data. Its log has the details."
            raise DeclinedError(Cause.DATA, reason) from error
        used, unfair = len(fair.records), len(catalogue.records) - len(fair.records)
        self._log.info("prepared", used=used, skipped=len(fair.skipped), seen_before=unfair)
        learners = {record.patient for record in fair.records if record.split != "test"}
        return _Prepared(job, source, dataset, learners)
