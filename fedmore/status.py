"""What the coordinator tells an operator."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from fedmore.messages import Refusal
from fedmore.totals import Metrics
from fedmore.validation import Strict


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def has_ended(self) -> bool:
        return self in {State.FINISHED, State.FAILED, State.CANCELLED}


class JobStatus(Strict):
    job: str
    settings: dict[str, Any]
    submitted_by: str
    submitted_at: datetime
    state: State
    detail: str
    """What the job is doing, whom it waits for, or why it ended."""
    rounds_done: int
    refusals: dict[str, Refusal]
    """The sites that decline at present."""
    synthetic: bool
    """Whether any site trained on synthetic data."""
    test: Metrics | None


class RoundReport(Strict):
    round: int
    seconds: float
    sites: list[str]
    upload_bytes: int
    """The largest upload."""
    validation: Metrics | None
    left_out: dict[str, str]
    """Why each other site had no part in it."""


class JobReport(Strict):
    status: JobStatus
    rounds: list[RoundReport]


class Overview(Strict):
    jobs: list[JobStatus]
    sites: dict[str, bool]
    """Whether each enrolled site is connected."""
