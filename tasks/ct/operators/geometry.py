"""The scanner. Its proportions are those of Adler and Öktem (2018), scaled to the field."""

import math
from dataclasses import dataclass
from typing import Literal

WATER = 0.02
"""Attenuation a millimetre. Images hold attenuation over this: 0 for air, and 1 for water."""


@dataclass(frozen=True)
class Geometry:
    """Angles cover a full turn. At the first, the source is below the image's last row, and
    detectors count from the left. From there the source moves towards the right."""

    beam: Literal["fan", "parallel"]
    size: int
    angles: int
    detectors: int
    field_mm: float

    @property
    def pixel_mm(self) -> float:
        return self.field_mm / self.size

    @property
    def source_mm(self) -> float:
        """From the centre to the source. The flat detector is as far beyond."""
        return self.field_mm * 500 / 256 if self.beam == "fan" else math.inf

    @property
    def cell_mm(self) -> float:
        """A detector's width, as seen at the centre. Together they reach far past the inscribed
        circle."""
        return self.field_mm * (360 / 256 if self.beam == "fan" else math.sqrt(2)) / self.detectors
