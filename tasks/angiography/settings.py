from pydantic import Field

from fedmore.protocol.settings import Rounds
from tasks.settings import BINARY_SCORES, BatchSize, LayeredSettings, LearningRate


class AngiographySettings(LayeredSettings):
    scores = BINARY_SCORES

    rounds: Rounds = 32
    batch_size: BatchSize = 8
    learning_rate: LearningRate = 1.2e-3
    max_shift: int = Field(default=14, ge=0, le=64)
    """The most pixels by which a training frame is moved at random, in each direction."""
    max_rotation: float = Field(default=5, ge=0, le=45)
    """The most degrees by which it is turned."""
    max_zoom: float = Field(default=0.08, ge=0, le=0.5)
    """The most by which it is enlarged or reduced, as a fraction."""
