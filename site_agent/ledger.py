"""What a site remembers of each job: its settings, its approval and how far it has come."""

from typing import Any

from fedmore.audit import AuditLog
from fedmore.errors import FedmoreError
from fedmore.messages import Cause, DeclinedError
from fedmore.settings import Aggregate, JobSettings
from fedmore.validation import Strict
from site_agent.vault import Vault


class Entry(Strict):
    settings: dict[str, Any]
    settings_digest: str
    highest: Aggregate | None = None
    result: Aggregate | None = None
    """What the job ended with."""
    synthetic: bool = False


class Ledger:
    def __init__(self, vault: Vault, audit: AuditLog) -> None:
        self._vault = vault
        self._audit = audit

    def entries(self) -> dict[str, Entry]:
        return {job: self.entry(job) for job in self._vault.names("job")}

    def entry(self, job: str) -> Entry:
        content = self._vault.get(f"job.{job}") if "/" not in job else None
        if content is None:
            raise FedmoreError(
                f"This site has no record of a job called {job!r}.",
                "'fedmore site jobs' lists those it knows.",
            )
        return Entry.model_validate_json(content)

    def admit(self, job: str, settings: JobSettings) -> None:
        """Remember a job's settings the first time, and hold the coordinator to them after."""
        if not self._vault.path(f"job.{job}").exists():
            values = settings.as_given()
            self._audit.record("job_seen", job=job, settings=values)
            self._save(job, Entry(settings=values, settings_digest=settings.digest()))
        elif self.entry(job).settings_digest != settings.digest():
            raise DeclinedError(Cause.SETTINGS, "The job's settings are not those it began with.")

    def note_synthetic(self, job: str) -> None:
        self._save(job, self.entry(job).model_copy(update={"synthetic": True}))

    def note_opened(self, job: str, aggregate: Aggregate) -> bool:
        """Record any step back, and say whether this is the furthest that the job has come."""
        entry = self.entry(job)
        highest = entry.highest
        if highest and aggregate != highest and aggregate.round <= highest.round:
            self._audit.record("step_back", job=job, highest=highest.round, round=aggregate.round)
        if highest and aggregate.round < highest.round:
            return False
        if aggregate != highest:
            self._save(job, entry.model_copy(update={"highest": aggregate}))
        return True

    def note_result(self, job: str, aggregate: Aggregate, settings: JobSettings) -> bool:
        """Says whether it can be: only a job that picks its best round ends with an earlier one."""
        entry = self.entry(job)
        if not (settings.chosen_by or aggregate.round == settings.rounds):
            return False
        self._save(job, entry.model_copy(update={"result": aggregate}))
        return True

    def approve(self, job: str) -> None:
        digest = self.entry(job).settings_digest
        self._audit.record("approved", job=job, settings_digest=digest)
        self._vault.put(f"approval.{job}", digest.encode())

    def is_approved(self, job: str) -> bool:
        return self._vault.get(f"approval.{job}") == self.entry(job).settings_digest.encode()

    def _save(self, job: str, entry: Entry) -> None:
        self._vault.put(f"job.{job}", entry.model_dump_json().encode())
