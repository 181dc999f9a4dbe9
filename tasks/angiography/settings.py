from pydantic import Field

from tasks.settings import TaskSettings


class AngiographySettings(TaskSettings):
    rounds: int = Field(default=32, ge=1, le=100_000)
    """How many times the sites train and their updates are averaged."""
    batch_size: int = Field(default=8, ge=1, le=65_536)
    """Samples in each step."""
    learning_rate: float = Field(default=1.2e-3, gt=0, le=1000)
    """The first round's rate. It falls along a half cosine over the rounds."""
    max_shift: int = Field(default=14, ge=0, le=64)
    """The most pixels by which a training frame is moved at random, in each direction."""
    max_rotation: float = Field(default=5, ge=0, le=45)
    """The most degrees by which it is turned."""
    max_zoom: float = Field(default=0.08, ge=0, le=0.5)
    """The most by which it is enlarged or reduced, as a fraction."""
