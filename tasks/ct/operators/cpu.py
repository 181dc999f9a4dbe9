"""The two kernels for the CPU, compiled with Numba and run on as many threads as PyTorch has.

`sheets` has the shape (2, size, padded size, 4): plain and transposed, and the four turns last.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from tasks.ct.operators.geometry import Geometry
from tasks.ct.operators.rays import Rays, trace_rays

_FEWEST_RAYS_A_THREAD = 2000
_kernel = njit(nogil=True, error_model="numpy", fastmath={"contract", "arcp"})


def rays_for(geometry: Geometry, device: torch.device, dtype: torch.dtype) -> Rays:
    return trace_rays(geometry)


def gather(sheets: Tensor, rays: Rays, by_depth: bool) -> Tensor:
    sums = sheets.new_empty((len(rays.slope), 4))
    _share(rays, lambda part: _gather(sheets.numpy(), sums.numpy(), rays, by_depth, *part))
    return sums


def scatter(sums: Tensor, rays: Rays, by_depth: bool, shape: tuple[int, ...]) -> Tensor:
    def onto_own_sheets(part: tuple[int, int]) -> Tensor:
        sheets = sums.new_zeros(shape)
        _scatter(sheets.numpy(), sums.numpy(), rays, by_depth, *part)
        return sheets

    total, *others = _share(rays, onto_own_sheets)
    return sum(others, total)  # type: ignore[no-any-return]


def _share(rays: Rays, work: Callable[[tuple[int, int]], Any]) -> list[Any]:
    count = len(rays.slope)
    threads = max(min(torch.get_num_threads(), count // _FEWEST_RAYS_A_THREAD), 1)
    parts = [(count * index // threads, count * (index + 1) // threads) for index in range(threads)]
    if threads == 1:
        return [work(parts[0])]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))


@njit(inline="always")
def _step(place: float, nearness: float, real: Any) -> tuple[Any, Any, Any]:
    """The left column and the two weights. Both kernels use it, which makes them adjoint."""
    left = int(place)
    right_weight = real((place - left) * nearness)
    # Unsigned, so that Numba does not test for a negative index.
    return np.uint64(left), real(nearness) - right_weight, right_weight


@_kernel
def _gather(
    sheets: NDArray[Any], sums: NDArray[Any], rays: Rays, by_depth: bool, start: int, stop: int
) -> None:
    real, one = sheets.dtype.type, np.uint64(1)
    for ray in range(start, stop):
        sheet, column, slope = np.uint64(rays.transposed[ray]), rays.column[ray], rays.slope[ray]
        depth, depth_slope = rays.depth[ray], rays.depth_slope[ray]
        a = b = c = d = real(0)
        for row in range(rays.first[ray], rays.stop[ray]):
            nearness = 1 / (depth + depth_slope * row) if by_depth else 1.0
            left, u, v = _step(column + slope * row, nearness, real)
            line, right = np.uint64(row), left + one
            a += u * sheets[sheet, line, left, 0] + v * sheets[sheet, line, right, 0]
            b += u * sheets[sheet, line, left, 1] + v * sheets[sheet, line, right, 1]
            c += u * sheets[sheet, line, left, 2] + v * sheets[sheet, line, right, 2]
            d += u * sheets[sheet, line, left, 3] + v * sheets[sheet, line, right, 3]
        sums[ray, 0], sums[ray, 1], sums[ray, 2], sums[ray, 3] = a, b, c, d


@_kernel
def _scatter(
    sheets: NDArray[Any], sums: NDArray[Any], rays: Rays, by_depth: bool, start: int, stop: int
) -> None:
    real, one = sheets.dtype.type, np.uint64(1)
    for ray in range(start, stop):
        sheet, column, slope = np.uint64(rays.transposed[ray]), rays.column[ray], rays.slope[ray]
        depth, depth_slope = rays.depth[ray], rays.depth_slope[ray]
        values = sums[ray, 0], sums[ray, 1], sums[ray, 2], sums[ray, 3]
        for row in range(rays.first[ray], rays.stop[ray]):
            nearness = 1 / (depth + depth_slope * row) if by_depth else 1.0
            left, u, v = _step(column + slope * row, nearness, real)
            line, right = np.uint64(row), left + one
            for turn in range(4):
                sheets[sheet, line, left, turn] += u * values[turn]
                sheets[sheet, line, right, turn] += v * values[turn]
