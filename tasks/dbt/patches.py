"""Training patches, with their targets."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tasks.base import Tensors
from tasks.dbt.formulas import heat
from tasks.dbt.settings import DbtSettings
from tasks.dbt.view import AIR, Point, View

_ON_A_MASS = 0.6
_TRIES_FOR_DENSE_TISSUE = 4


def cut_patches(view: View, settings: DbtSettings, random: Generator) -> Tensors:
    """All of a view's patches at once, since at the usual size the time is in the calls."""
    side_mm, count = settings.patch * settings.pixel_mm, settings.patches
    centres = np.array([_choose_centre(view, side_mm, random) for _ in range(count)])
    indices = np.clip(centres[:, 0] // view.voxel_mm[0], 0, len(view.image) - 1).astype(int)
    centres[:, 0] = (indices + 0.5) * view.voxel_mm[0]
    # A volume is blurred along the tube's travel, so it is turned only a little.
    turns = random.uniform(-1, 1, count) * (0.25 if view.has_depth else np.pi)
    scales = np.exp(random.uniform(-0.2, 0.2, count) + random.uniform(-0.1, 0.1, (2, count)))
    cos, sin, level = np.cos(turns), np.sin(turns), np.zeros(count)
    axes = np.array([[level, cos, sin], [level, -sin, cos]])
    signed = scales * (2 * random.integers(2, size=(2, count)) - 1)
    down, across = (axes * signed[:, None]).astype(np.float32)[..., None, None]
    steps = ((np.arange(settings.patch) + 0.5) * settings.pixel_mm - side_mm / 2).astype(np.float32)
    planes = (
        centres.T.astype(np.float32)[..., None, None] + down * steps[:, None]
    ) + across * steps
    points = torch.from_numpy(planes).movedim(0, -1)
    orders = 2 * random.integers(2, size=(count, 1)) - 1
    slices = np.clip(indices[:, None] + orders * np.arange(-1, 2), 0, len(view.image) - 1)
    images = _sample(torch.from_numpy(view.image[slices]).float().sub_(AIR), points, view)
    gain, offset = torch.from_numpy(random.uniform(-0.2, 0.2, (2, count, 1, 1, 1))).float()
    return {
        "slices": torch.addcmul(offset, images.add_(AIR), gain.exp()),
        "target": target_at(view, points, indices, settings.learns_outlines),
    }


def target_at(view: View, points: Tensor, indices: NDArray[np.int64], as_outlines: bool) -> Tensor:
    """Heat; or outlines, which are the ellipsoids that fill the boxes where there is no mask."""
    if as_outlines and view.outlines.size:
        return _sample(torch.from_numpy(view.outlines[indices, None]).float(), points, view)
    target = torch.zeros(points.shape[:-1])
    for centre, size in torch.from_numpy(view.masses).float():
        if as_outlines:
            target = target.maximum((2 * (points - centre) / size).square().sum(-1) <= 1)
        else:
            target = target.maximum(heat(points, centre, size))
    return target[:, None]


def _choose_centre(view: View, side_mm: float, random: Generator) -> Point:
    """Near a mass, or else mostly in dense tissue, where false alarms come from."""
    if len(view.masses) and random.random() < _ON_A_MASS:
        centre, size = view.masses[random.integers(len(view.masses))]
        shift = [random.normal(0, 0.3 * size[0]), *random.uniform(-0.35, 0.35, 2) * side_mm]
        return np.asarray(centre + shift)
    places = random.choice(np.flatnonzero(view.inside), _TRIES_FOR_DENSE_TISSUE)
    slices = random.integers(len(view.image), size=len(places))
    voxels = np.array([slices, *np.unravel_index(places, view.inside.shape)])
    best = view.image[tuple(voxels)][: random.integers(1, len(places) + 1)].argmax()
    return np.asarray((voxels[:, best] + 0.5) * view.voxel_mm)


def _sample(images: Tensor, points: Tensor, view: View) -> Tensor:
    _, height, width = view.extent
    grid = torch.stack([points[..., 2] * (2 / width), points[..., 1] * (2 / height)], 1).sub_(1)
    return functional.grid_sample(images, grid.movedim(1, -1), align_corners=False)
