from typing import Any, Literal

from pydantic import Field, model_validator

from fedmore.protocol.settings import Rounds
from tasks.settings import BatchSize, LearningRate, LocalEpochs, TaskSettings

FULL_WIDTH = 64
FULL = {
    "width": FULL_WIDTH,
    "encoder": "vgg16",
    "pixel_mm": 0.1,
    "slice_mm": 1,
    "patch": 1024,
    "window": 1024,
    "batch_size": 2,
    "patches": 2,
    "learning_rate": 1e-4,
    "rounds": 100,
}
MAMMOGRAM: dict[str, Any] = {
    "encoder": "vgg16",
    "rounds": 30,
    "local_epochs": 1,
    "evaluate_every": 5,
}


class DbtSettings(TaskSettings):
    scores = ("mean_sensitivity", "dbtex_score", "loss")
    shape_the_model = ("preset", "width")
    carry_over = ("pixel_mm", "slice_mm")

    rounds: Rounds = 60
    local_epochs: LocalEpochs = 2
    batch_size: BatchSize = 4
    learning_rate: LearningRate = 1e-3
    evaluate_every: int = Field(default=20, ge=0)
    stage: Literal["mammogram", "dbt"] = "dbt"
    """mammogram learns outlines by Dice's loss, and dbt learns heat maps by Jaccard's."""
    preset: Literal["cpu", "full"] = "cpu"
    """cpu for the defaults here, or full for the thesis's network on 1024x1024 patches."""
    width: int = Field(default=8, ge=2, le=FULL_WIDTH, multiple_of=2)
    """Filters in the first block; the other blocks follow in proportion. Table 4.2 has 64."""
    encoder: Literal["vgg16", "random"] = "random"
    """What the encoder starts from: vgg16 or random. For mammograms and the full preset, vgg16."""
    pixel_mm: float = Field(default=1, ge=0.05, le=4)
    """The pixel size at which the network sees every image."""
    slice_mm: float = Field(default=2, ge=0.5, le=10)
    """Thinner slices are averaged into slabs of about this thickness."""
    picture_height_mm: float = Field(default=240, ge=20, le=1000)
    """Assumed for an image that does not state its pixel size."""
    patch: int = Field(default=64, ge=32, le=2048, multiple_of=32)
    """Pixels along a side of a training patch; a multiple of 32."""
    patches: int = Field(default=2, ge=1, le=64)
    """Patches cut from each image of a batch."""
    window: int = Field(default=256, ge=32, le=2048, multiple_of=32)
    """The largest side of the sliding window; a multiple of 32."""
    baselines: bool = True
    """Whether the test also scores a threshold and a blob filter."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_preset(cls, values: dict[str, Any]) -> dict[str, Any]:
        stage = MAMMOGRAM if values.get("stage") == "mammogram" else {}
        return {**stage, **(FULL if values.get("preset") == "full" else {}), **values}
