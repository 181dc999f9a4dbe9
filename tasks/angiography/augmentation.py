"""Frames as another run, or another hospital, might give them. Mirroring would swap the sides."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from tasks.angiography.settings import AngiographySettings
from tasks.angiography.thesis import SIDE
from tasks.nn.variation import as_from_other_scanners, with_borders

_WITH_BORDERS = 0.3


def moved(frames: Tensor, settings: AngiographySettings, random: Generator) -> Tensor:
    right, down, turn, zoom = random.uniform(-1, 1, (len(frames), 4)).T
    angle, scale = np.radians(turn * settings.max_rotation), 1 + zoom * settings.max_zoom
    cos, sin, shift = scale * np.cos(angle), scale * np.sin(angle), 2 * settings.max_shift / SIDE
    poses = np.array([[cos, -sin, right * shift], [sin, cos, down * shift]], np.float32)
    by_column, by_row, offset = torch.from_numpy(poses).permute(1, 2, 0)[..., None, None]
    # A row plus a column takes a twentieth of the time of `affine_grid`.
    centres = (torch.arange(frames.shape[-1]) * 2 + 1) / frames.shape[-1] - 1
    grid = (by_column * centres + offset) + by_row * centres[:, None]
    return functional.grid_sample(
        frames.float(), grid.movedim(1, -1), padding_mode="border", align_corners=False
    ).half()


def as_at_other_hospitals(frames: Tensor, random: Generator) -> Tensor:
    shades = torch.from_numpy(random.uniform(-3, 1, (len(frames), 1, 1, 1))).float()
    varied = as_from_other_scanners(frames.float(), random)
    return with_borders(varied, random, shades, _WITH_BORDERS).half()
