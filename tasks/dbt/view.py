"""One image or volume of a breast, as every later step takes it.

Its axes are slices from the detector to the paddle, rows from the outer or upper side, and
columns from the chest wall. Positions are millimetres from its corner, in that order.
"""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from tasks.base import Tensors

Point = NDArray[np.float64]
Boxes = NDArray[np.float64]
"""For each box, a row with its centre and a row with its size."""

AIR = -3.0
"""The least value in an image, whose breast has mean 0 and variance 1."""


@dataclass(frozen=True)
class View:
    image: NDArray[np.float16]
    inside: NDArray[np.bool_]
    """The breast's outline, filled in, for all slices at once."""
    voxel_mm: Point
    masses: Boxes
    outlines: NDArray[np.bool_]
    """The masses' voxels, or an empty array where there are only boxes."""
    source_shape: Point
    source_origin: Point
    """Where the corner lies in the source's pixels, as tables count them."""
    source_mm: Point
    """The size of a source's pixel; negative along an axis that is mirrored."""
    side: float
    """1 for a left breast, -1 for a right one, and 0 if it is not known."""
    angle: float
    """Of the detector in degrees: 0 for CC, and NaN if it is not known."""
    study: int
    """The same for the views of one patient's study."""
    breast: int
    """The same for the views of one breast in one study."""

    @property
    def extent(self) -> Point:
        return np.asarray(self.voxel_mm * self.image.shape)

    @property
    def has_depth(self) -> bool:
        return len(self.image) > 1

    @property
    def is_placed(self) -> bool:
        """Whether a point in it has a known place in the breast."""
        return self.has_depth and bool(self.side) and not np.isnan(self.angle)

    def in_source(self, boxes: Boxes) -> Boxes:
        centres = self.source_origin + boxes[:, 0] / self.source_mm
        return np.stack([centres, boxes[:, 1] / np.abs(self.source_mm)], 1)

    def from_source(self, boxes: Boxes) -> Boxes:
        centres = (boxes[:, 0] - self.source_origin) * self.source_mm
        return np.stack([centres, boxes[:, 1] * np.abs(self.source_mm)], 1)

    def around(self, index: int) -> torch.Tensor:
        """A slice between its neighbours, as the network's three channels."""
        chosen = np.clip([index - 1, index, index + 1], 0, len(self.image) - 1)
        return torch.from_numpy(self.image[chosen]).float()

    def to_sample(self) -> Tensors:
        return {f.name: torch.from_numpy(np.array(getattr(self, f.name))) for f in fields(self)}

    @classmethod
    def from_sample(cls, sample: Tensors) -> Self:
        values: dict[str, Any] = {name: value.numpy()[()] for name, value in sample.items()}
        return cls(**values)
