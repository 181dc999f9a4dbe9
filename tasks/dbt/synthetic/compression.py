"""Squeezing a breast between two plates.

Besides flattening and spreading it, this has friction at the plates, rolling, sag, a stretch
towards the armpit and a random smooth displacement. Two-view matching models none of those.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch.nn import functional

from tasks.dbt.synthetic.tissue import Breast, Field

ROWS, COLUMNS = 208, 128
"""Of 1 mm, like the slices. The chest wall is at the first column."""

_NIPPLE_MM = 5.0
_DISPLACEMENT = 0.05


@dataclass(frozen=True)
class Compressed:
    origins: torch.Tensor
    """For each voxel, the place in the uncompressed breast that it came from."""
    inside: NDArray[np.bool_]
    muscle: Field

    @classmethod
    def squeeze(cls, breast: Breast, degrees: float, oblique: bool, random: Generator) -> Self:
        uniform = random.uniform
        slices = round(breast.radius_mm * uniform(0.7, 0.9))
        half_width, length = (
            breast.radius_mm * uniform(1.1, 1.25),
            breast.length_mm * uniform(1.1, 1.3),
        )
        middle = ROWS * (0.52 if oblique else 0.5) + uniform(-6, 6)
        sag = uniform(0.1, 0.3) if oblique else uniform(-0.1, 0.1)

        z, row, x = (
            torch.arange(n).float().view(shape) + 0.5
            for n, shape in ((slices, (-1, 1, 1)), (ROWS, (1, -1, 1)), (COLUMNS, (1, 1, -1)))
        )
        height = middle + sag * x - row
        armpit = 1 + oblique * 0.7 * torch.exp(-x / 30) * (height > 0)
        depth, across, forward = 2 * z / slices - 1, height / (half_width * armpit), x / length
        radius = torch.hypot(across, forward)
        free = (1 - radius**2).clamp(min=0)
        nipple = height**2 + (x - length) ** 2 + (z - slices / 2) ** 2 < _NIPPLE_MM**2
        inside = (radius < 1 - 0.1 * depth**4) | nipple

        held_back = 1 + uniform(0.1, 0.3) * (depth**2 - 1 / 3) * free
        across = across * held_back + uniform(-0.15, 0.15) * depth * free
        forward, depth = forward * held_back, depth * (free + 0.1).sqrt() * 0.95
        cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        origins = torch.stack(
            [across * sine + depth * cosine, across * cosine - depth * sine, forward]
        )
        coarse = torch.from_numpy(random.normal(0, _DISPLACEMENT, (1, 3, 3, 6, 4))).float()
        origins += functional.interpolate(coarse, inside.shape, mode="trilinear")[0]

        edge = uniform(25, 40) * (1 - row / (ROWS * uniform(0.45, 0.6))) - x
        muscle = oblique * (edge / 6).clamp(0, 1) * (2 * z / slices - 1).abs().lt(0.6)
        return cls(origins.movedim(0, -1), inside.numpy(), muscle.numpy())

    def carry(self, field: Field) -> Field:
        up, out, forward = self.origins.unbind(-1)
        grid = torch.stack([2 * forward - 1, out, up], -1)[None]
        source = torch.from_numpy(field)[None, None]
        return functional.grid_sample(source, grid, "bilinear", "reflection", True)[0, 0].numpy()

    def position_of(self, place: NDArray[np.float64]) -> NDArray[np.float64]:
        coarse = self.origins[::2, ::2, ::2].numpy()
        distances = ((coarse - place.astype(np.float32)) ** 2).sum(-1) + ~self.inside[::2, ::2, ::2]
        return np.asarray(2 * np.array(np.unravel_index(distances.argmin(), distances.shape)) + 0.5)
