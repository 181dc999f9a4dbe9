"""Settings that every task has. Free of torch, so that an operator can check a job."""

from pydantic import ConfigDict, Field

from fedmore.settings import JobSettings


class TaskSettings(JobSettings):
    model_config = ConfigDict(extra="forbid")

    task_version: int = 1
    """Filled in for you. It rises when a task's samples or weights change their meaning."""
    local_epochs: int = Field(default=1, ge=0, le=1000)
    """Passes over a site's training data in each round; 0 makes an empty round."""
    batch_size: int = Field(default=16, ge=1, le=65_536)
    """Samples in each step."""
    learning_rate: float = Field(default=1e-3, gt=0, le=1000)
    """The first round's rate. It falls along a half cosine over the rounds."""
