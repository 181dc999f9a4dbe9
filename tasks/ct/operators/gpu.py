"""The same two kernels in PyTorch's own operations, for a GPU. They run on any device."""

from collections.abc import Iterator
from functools import lru_cache
from typing import cast

import torch
from torch import Tensor

from tasks.ct.operators.geometry import Geometry
from tasks.ct.operators.rays import Rays, trace_rays

_STEPS_AT_ONCE = 2**22


@lru_cache(maxsize=8)
def rays_for(geometry: Geometry, device: torch.device, dtype: torch.dtype) -> Rays:
    """They stay on the device, in the images' type, since most GPUs are slow in float64."""
    tables = map(torch.from_numpy, trace_rays(geometry))
    return Rays._make(t.to(device, dtype if t.is_floating_point() else t.dtype) for t in tables)


def gather(sheets: Tensor, rays: Rays, by_depth: bool) -> Tensor:
    pixels, sums = sheets.view(-1, 4), sheets.new_empty((len(rays.slope), 4))
    for part, left, u, v in _steps(rays, by_depth, sheets):
        sums[part] = (u * pixels[left] + v * pixels[left + 1]).sum(1)
    return sums


def scatter(sums: Tensor, rays: Rays, by_depth: bool, shape: tuple[int, ...]) -> Tensor:
    sheets = sums.new_zeros(shape)
    for part, left, u, v in _steps(rays, by_depth, sheets):
        for index, share in ((left, u), (left + 1, v)):
            sheets.view(-1, 4).index_add_(
                0, index.flatten(), (share * sums[part, None]).flatten(0, 1)
            )
    return sheets


def _steps(
    rays: Rays, by_depth: bool, sheets: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """For some rays at a time: each step's left pixel, and the weights of it and the next."""
    _, size, width, _ = sheets.shape
    table = [cast(Tensor, values)[:, None] for values in rays]
    rows, at_once = torch.arange(size, device=sheets.device), max(_STEPS_AT_ONCE // size, 1)
    for start in range(0, len(rays.slope), at_once):
        part = slice(start, start + at_once)
        transposed, first, stop, column, slope, _, depth, depth_slope = (t[part] for t in table)
        place = (column + slope * rows).clamp(0, width - 2)
        weight = ((first <= rows) & (rows < stop)).to(sheets.dtype)
        if by_depth:
            weight = weight / (depth + depth_slope * rows).clamp(min=0.1)
        right = (weight * place.frac())[..., None]
        left = (transposed * size + rows) * width + place.long()
        yield part, left, weight[..., None] - right, right
