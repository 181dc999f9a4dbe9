"""What a site remembers of each job: its settings, its approval and how far it has come."""

from collections.abc import Iterable
from typing import Any

from fedmore.audit import AuditLog
from fedmore.errors import Cause, FedmoreError, RefusalError
from fedmore.protocol.settings import Aggregate, JobSettings
from fedmore.validation import Strict
from site_agent.storage.vault import Vault

_REJECTED = b"rejected"


class Pin(Strict):
    """The data that a job began with."""

    snapshot: str
    samples: str
    """The digest of what was prepared from it."""
    trains: bool


class Hold(Strict):
    """What waits for the administrator."""

    why: str
    matter: str = ""
    """The digest of a question or a snapshot. Approving it serves later jobs too."""
    is_for_data: bool = False


class Entry(Strict):
    settings: dict[str, Any]
    settings_digest: str
    highest: Aggregate | None = None
    result: Aggregate | None = None
    """What the job ended with."""
    synthetic: bool = False
    asked_by: str = ""
    purpose: str = ""
    evaluates: str = ""
    """For a later evaluation, its job."""
    secret_splits: bool = False
    pin: Pin | None = None
    hold: Hold | None = None

    @property
    def terms(self) -> bytes:
        """What an approval is for. It covers no rounds that are added later."""
        added = f"/{self.settings['rounds']}" if self.settings.get("first_rounds") else ""
        return f"{self.settings_digest}{added}".encode()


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

    def admit(
        self, job: str, settings: JobSettings, asked_by: str, purpose: str, evaluates: str = ""
    ) -> None:
        """Remember a job's settings the first time, and hold the coordinator to them after."""
        if not self._vault.path(f"job.{job}").exists():
            entry = Entry(
                settings=settings.as_given(),
                settings_digest=settings.digest(),
                asked_by=asked_by,
                purpose=purpose,
                evaluates=evaluates,
                secret_splits=True,
            )
            told = entry.model_dump(include={"settings", "asked_by", "purpose", "evaluates"})
            self._audit.record("job_seen", job=job, **told)
            self._save(job, entry)
        elif (entry := self.entry(job)).settings_digest != settings.digest():
            raise RefusalError(Cause.SETTINGS, "The job's settings are not those it began with.")
        elif settings.first_rounds and settings.rounds > entry.settings["rounds"]:
            self._audit.record("job_extended", job=job, rounds=settings.rounds)
            self._update(job, settings=settings.as_given(), result=None)

    def samples_pinned_by(self, jobs: Iterable[str]) -> set[str]:
        known = (job for job in jobs if self._vault.path(f"job.{job}").exists())
        return {pin.samples for job in known if (pin := self.entry(job).pin)}

    def note_synthetic(self, job: str) -> None:
        self._update(job, synthetic=True)

    def note_pin(self, job: str, pin: Pin) -> None:
        self._update(job, pin=pin)

    def note_hold(self, job: str, hold: Hold | None) -> None:
        self._update(job, hold=hold)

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

    # Decisions are entries of their own, since a command writes them while the agent runs.

    def approve(self, job: str) -> None:
        """For the job's exact settings, and the snapshot or question that it waits with."""
        entry = self.entry(job)
        hold = entry.hold.model_dump() if entry.hold else {}
        self._audit.record("approved", job=job, settings_digest=entry.settings_digest, **hold)
        if entry.hold and entry.hold.matter:
            self._vault.put(f"approved.{entry.hold.matter}", b"yes")
        self._vault.put(f"approval.{job}", entry.terms)

    def reject(self, job: str) -> None:
        self._audit.record("rejected", job=job, settings_digest=self.entry(job).settings_digest)
        self._vault.put(f"approval.{job}", _REJECTED)

    def is_approved(self, job: str) -> bool:
        return self._vault.get(f"approval.{job}") == self.entry(job).terms

    def has_approved(self, matter: str) -> bool:
        return bool(self._vault.get(f"approved.{matter}"))

    def is_rejected(self, job: str) -> bool:
        return self._vault.get(f"approval.{job}") == _REJECTED

    def _update(self, job: str, **changes: object) -> None:
        entry = self.entry(job)
        if (changed := entry.model_copy(update=changes)) != entry:
            self._save(job, changed)

    def _save(self, job: str, entry: Entry) -> None:
        self._vault.put(f"job.{job}", entry.model_dump_json().encode())
