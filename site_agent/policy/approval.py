"""Holding a job, or a later evaluation of it, until the site's administrator has decided."""

from dataclasses import dataclass
from typing import Self

from fedmore.errors import Cause, RefusalError
from fedmore.protocol.messages import Instruction
from fedmore.protocol.settings import JobSettings
from site_agent.storage.ledger import Entry, Hold, Ledger


@dataclass(frozen=True)
class Request:
    ledger: Ledger
    name: str
    """What the administrator decides on: the job, or the later evaluation."""
    job: str

    @classmethod
    def record(cls, ledger: Ledger, instruction: Instruction, settings: JobSettings) -> Self:
        job, later, operator = instruction.job, instruction.later, instruction.asked_by
        ledger.admit(job, settings, "" if later else operator, settings.purpose)
        if later:
            ledger.admit(later.name, settings, operator, later.purpose, evaluates=job)
        return cls(ledger, later.name if later else job, job)

    @property
    def entry(self) -> Entry:
        return self.ledger.entry(self.name)

    def require_not_rejected(self) -> None:
        if any(map(self.ledger.is_rejected, {self.name, self.job})):
            raise RefusalError(Cause.REJECTED, "The site's administrator has rejected this job.")

    def require_approval(self, hold: Hold) -> None:
        """Approving a job approves its question and its later evaluations, but no new data."""
        is_approved = any(map(self.ledger.is_approved, {self.name, self.job}))
        if self.ledger.has_approved(hold.matter) or (is_approved and not hold.is_for_data):
            return
        self.ledger.note_hold(self.name, hold)
        # The operator may know why a question waits, and not how little the data has changed.
        why = f": {hold.why}" if hold.matter and not hold.is_for_data else ""
        raise RefusalError(
            Cause.APPROVAL,
            f"The site's administrator has yet to run 'fedmore site approve {self.name}'{why}.",
        )
