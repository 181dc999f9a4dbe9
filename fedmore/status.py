"""What the coordinator tells operators and sites about jobs."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from fedmore.messages import Refusal
from fedmore.settings import Aggregate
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


class JobBrief(Strict):
    """What a site of the job may ask. Receipts vouch for the settings, and nothing for the rest."""

    settings: dict[str, Any]
    state: State
    synthetic: bool
    latest: Aggregate | None


class Overview(Strict):
    jobs: list[JobStatus]
    sites: dict[str, bool]
    """Whether each enrolled site is connected."""
