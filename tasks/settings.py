"""Settings that every task has. Free of torch, so that an operator can check a job."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from fedmore.errors import FedmoreError
from fedmore.settings import JobSettings

BatchSize = Annotated[int, Field(ge=1, le=65_536)]
LearningRate = Annotated[float, Field(gt=0, le=1000)]
LocalEpochs = Annotated[int, Field(ge=0, le=1000)]


class TaskSettings(JobSettings):
    model_config = ConfigDict(extra="forbid")

    shape_the_model: ClassVar[tuple[str, ...]] = ()
    """The settings that give the weights their shape or meaning."""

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

    def require_same_model(self, earlier: "TaskSettings") -> None:
        names = {"task", "task_version", *self.shape_the_model}
        own, other = (
            settings.model_dump(mode="json", include=names) for settings in (self, earlier)
        )
        if name := next((name for name in own if own[name] != other.get(name)), None):
            raise FedmoreError(
                f"The earlier job has {name} = {other.get(name)!s:.200}.", "Give this job the same."
            )


class LayeredSettings(TaskSettings):
    engine: Literal["eigen", "matrix"] = "eigen"
    """What computes on the ciphertext. The literal algebra of `matrix` is far slower."""

    @model_validator(mode="after")
    def _engine_suits_the_order(self) -> Self:
        if self.engine == "matrix" and self.more_order != 2:
            raise ValueError("engine: the matrix engine needs more_order=2")
        return self
