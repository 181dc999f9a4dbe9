"""What the coordinator tells operators and sites about jobs."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from fedmore.messages import Refusal
from fedmore.metrics import best_of
from fedmore.settings import Aggregate, JobSettings, Sites
from fedmore.totals import Intervals, Metrics, Totals
from fedmore.validation import Strict

FEDERATED, POOLED = "federated", "pooled"
"""Names of models, besides each site's own."""


def local_model(site: str) -> str:
    return f"{site} alone"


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


class EvaluationRequest(Strict):
    job: str
    round: int | None = None
    """Left out, that of the job's model."""
    split: Literal["validation", "test"] = "test"
    sites: Sites = ()
    """These are waited for. Left out, it is whichever of the job's sites are there."""


class Evaluation(Strict):
    job: str
    aggregate: Aggregate
    split: Literal["validation", "test"]
    sites: Sites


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
    intervals: Intervals
    """Of the test's metrics."""
    best_round: int | None
    tested_round: int | None
    evaluation: Evaluation | None
    """What this evaluates, if it is not a training."""

    def describe_model(self) -> str:
        """Which round it is, and why, for a job that picks one."""
        settings = JobSettings.model_validate(self.settings)
        if not (settings.chosen_by and (number := self.tested_round or self.best_round)):
            return ""
        best = best_of(settings.chosen_by)
        if not self.tested_round:
            return f"So far round {number} has {best}."
        early = "It stopped early. " * (self.rounds_done < settings.rounds)
        return f"{early}Its model is round {number}, which has {best}."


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


class Contributor(Strict):
    samples: int
    version: str


class Result(Strict):
    """How one model did at one site."""

    model: str
    site: str
    totals: Totals | None
    reason: str = ""
    """Why there are no totals."""


class JobRecord(JobReport):
    """All that the coordinator knows of a job."""

    version: str
    contributors: dict[str, Contributor]
    kept_rounds: list[int]
    results: list[Result]
    """On test data, or what an evaluation asked for."""
    validation: dict[str, Totals]
    """By site, for the last round that was evaluated."""


class JobBrief(Strict):
    """What a site of the job may ask. Receipts vouch for the settings, and nothing for the rest."""

    settings: dict[str, Any]
    state: State
    synthetic: bool
    model: Aggregate | None


class Overview(Strict):
    jobs: list[JobStatus]
    sites: dict[str, bool]
    """Whether each enrolled site is connected."""
