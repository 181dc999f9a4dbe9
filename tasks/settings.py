"""Settings that every task has. Free of torch, so that an operator can check a job."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from fedmore.settings import JobSettings

BatchSize = Annotated[int, Field(ge=1, le=65_536)]
LearningRate = Annotated[float, Field(gt=0, le=1000)]
LocalEpochs = Annotated[int, Field(ge=0, le=1000)]


class TaskSettings(JobSettings):
    model_config = ConfigDict(extra="forbid")

    task_version: int = 1
    """Filled in for you. It rises when a task's samples or weights change their meaning."""
    local_epochs: LocalEpochs = 1
    """Passes over a site's training data in each round; 0 makes an empty round."""
    batch_size: BatchSize = 16
    """Samples in each step."""
    learning_rate: LearningRate = 1e-3
    """The first round's rate. It falls along a half cosine over the rounds."""

    def require_complete(self) -> None:
        """Raise if a setting that `simulate` would infer from the data is missing."""


class LayeredSettings(TaskSettings):
    engine: Literal["eigen", "matrix"] = "eigen"
    """What computes on the ciphertext. The literal algebra of `matrix` is far slower."""

    @model_validator(mode="after")
    def _engine_suits_the_order(self) -> Self:
        if self.engine == "matrix" and self.more_order != 2:
            raise ValueError("engine: the matrix engine needs more_order=2")
        return self
