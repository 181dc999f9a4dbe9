"""A job that this site has admitted, with the data that it uses for it."""

from dataclasses import dataclass
from typing import Any

from fedmore.errors import FedmoreError
from fedmore.files import is_disk_full
from fedmore.logs import Log
from fedmore.messages import Cause, DeclinedError, Instruction
from fedmore.rpc.connection import Connection
from site_agent import policy
from site_agent.dataset import Dataset
from site_agent.home import SiteHome
from site_agent.job import Job
from site_agent.settings import DataSource, SiteSettings
from tasks.base import Task
from tasks.dealing import fold, held_out


@dataclass(frozen=True)
class Engagement:
    job: Job
    dataset: Dataset
    settings: SiteSettings


class Engager:
    def __init__(self, home: SiteHome, connection: Connection, log: Log) -> None:
        self._home = home
        self._connection = connection
        self._log = log
        self._fingerprint = home.shared_key().fingerprint
        self._current: tuple[Job, DataSource, Dataset] | None = None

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
        if not current or (current[0].name, current[1]) != (instruction.job, source):
            self._current = None
            job = Job(self._home, self._connection, instruction.job, task)
            current = self._current = job, source, self._prepare(task, source, only_evaluates)
            if current[2].synthetic:
                self._home.ledger.note_synthetic(instruction.job)
        job, _, dataset = current
        if not only_evaluates:
            policy.check_samples(dataset.count("train"), settings)
        return Engagement(job, dataset, settings)

    def _prepare(self, task: Task[Any], source: DataSource, only_evaluates: bool) -> Dataset:
        try:
            catalogue = source.share_of(task.scan(self._home.data_path(source)))
            if task.settings.fold:
                catalogue = fold(catalogue, task.settings.fold, task.settings.folds)
            if only_evaluates:
                catalogue = held_out(catalogue, all_of_it=not task.settings.fold)
            dataset = Dataset.prepare(self._home.vault, task, catalogue)
        except (FedmoreError, OSError) as error:
            if is_disk_full(error):
                raise
            reason = "The site cannot read its data. Its log has the details."
            raise DeclinedError(Cause.DATA, reason) from error
        self._log.info("prepared", used=len(catalogue.records), skipped=len(catalogue.skipped))
        return dataset
