"""Moving, turning and zooming as another run of the C-arm might. Mirroring would swap the sides."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from tasks.angiography.model import SIDE
from tasks.angiography.settings import AngiographySettings

_CENTRES = (torch.arange(SIDE) * 2 + 1) / SIDE - 1


def moved(frames: Tensor, settings: AngiographySettings, random: Generator) -> Tensor:
    right, down, turn, zoom = random.uniform(-1, 1, (len(frames), 4)).T
    angle, scale = np.radians(turn * settings.max_rotation), 1 + zoom * settings.max_zoom
    cos, sin, shift = scale * np.cos(angle), scale * np.sin(angle), 2 * settings.max_shift / SIDE
    poses = np.array([[cos, -sin, right * shift], [sin, cos, down * shift]], np.float32)
    by_column, by_row, offset = torch.from_numpy(poses).permute(1, 2, 0)[..., None, None]
    # A row plus a column takes a twentieth of the time of `affine_grid`.
    grid = (by_column * _CENTRES + offset) + by_row * _CENTRES[:, None]
    return functional.grid_sample(
        frames.float(), grid.movedim(1, -1), padding_mode="border", align_corners=False
    ).half()
