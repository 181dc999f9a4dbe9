"""Training patches, with their targets."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from tasks.base import Tensors
from tasks.dbt.formulas import heat
from tasks.dbt.settings import DbtSettings
from tasks.dbt.view import AIR, Point, View

_ON_A_MASS = 0.6
_TRIES_FOR_DENSE_TISSUE = 4


def cut_patches(view: View, settings: DbtSettings, random: Generator) -> Tensors:
    patches = [_cut(view, settings, random) for _ in range(settings.patches)]
    images, targets = zip(*patches, strict=True)
    return {"slices": torch.stack(images), "target": torch.stack(targets)}


def target_at(view: View, points: Tensor, index: int, stage: str) -> Tensor:
    """Heat for the dbt stage. For the other, outlines, or else the ellipsoids that fill boxes."""
    if stage == "mammogram" and view.outlines.size:
        return _sample(torch.from_numpy(view.outlines[index, None]).float(), points, view)
    target = torch.zeros(points.shape[:-1])
    for centre, size in torch.from_numpy(view.masses).float():
        if stage == "mammogram":
            target = target.maximum((2 * (points - centre) / size).square().sum(-1) <= 1)
        else:
            target = target.maximum(heat(points, centre, size))
    return target[None]


def _cut(view: View, settings: DbtSettings, random: Generator) -> tuple[Tensor, Tensor]:
    side_mm = settings.patch * settings.pixel_mm
    centre = _choose_centre(view, side_mm, random)
    index = int(np.clip(centre[0] // view.voxel_mm[0], 0, len(view.image) - 1))
    # A volume is blurred along the tube's travel, so it is turned only a little.
    turn = random.uniform(-1, 1) * (0.25 if view.has_depth else np.pi)
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    scales = np.exp(random.uniform(-0.2, 0.2) + random.uniform(-0.1, 0.1, 2))
    warp = torch.from_numpy(rotation * scales * random.choice([-1, 1], 2)).float()
    steps = (torch.arange(settings.patch) + 0.5) * settings.pixel_mm - side_mm / 2
    points = torch.empty(settings.patch, settings.patch, 3)
    points[..., 0] = (index + 0.5) * view.voxel_mm[0]
    points[..., 1:] = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), -1) @ warp.T
    points[..., 1:] += torch.from_numpy(centre[1:])
    image = _sample(view.around(index) - AIR, points, view) + AIR
    image = image.flip(0) if random.random() < 0.5 else image
    image = image * np.exp(random.uniform(-0.2, 0.2)) + random.uniform(-0.2, 0.2)
    return image, target_at(view, points, index, settings.stage)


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


def _sample(channels: Tensor, points: Tensor, view: View) -> Tensor:
    grid = 2 * points[..., 1:] / torch.from_numpy(view.extent[1:]).float() - 1
    return functional.grid_sample(channels[None], grid.flip(-1)[None], align_corners=False)[0]
