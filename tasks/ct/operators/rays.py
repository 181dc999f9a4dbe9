"""Rays for Joseph's method (1982): a step for each row, interpolating between two columns.

A ray that runs more across than down steps through the transposed image instead. Only a quarter
turn is listed: the others meet the same pixels of the image turned, so four are served at once.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tasks.ct.operators.geometry import Geometry

PADDING = (1, 2)
"""Columns of zeros to the left and the right, so that no step needs to test for an edge."""


class Rays(NamedTuple):
    transposed: NDArray[np.int64]
    first: NDArray[np.int64]
    stop: NDArray[np.int64]
    """The rows at which the ray is in the image are range(first, stop)."""
    column: NDArray[np.float64]
    slope: NDArray[np.float64]
    """At a row, it is at the padded column `column + slope * row`."""
    length: NDArray[np.float64]
    """Of a step, in millimetres."""
    depth: NDArray[np.float64]
    depth_slope: NDArray[np.float64]
    """Likewise its distance from the source, along the central ray, over that of the centre."""


@lru_cache(maxsize=4)
def trace_rays(geometry: Geometry) -> Rays:
    size, pixel, middle = geometry.size, geometry.pixel_mm, (geometry.size - 1) / 2
    angle = (2 * np.pi / geometry.angles * np.arange(geometry.angles // 4)).repeat(
        geometry.detectors
    )
    offset = np.resize(np.arange(geometry.detectors) - (geometry.detectors - 1) / 2, len(angle))
    # Vectors are (row, column), in pixels from the centre.
    along = np.stack([-np.cos(angle), -np.sin(angle)])
    crossing = np.stack([-np.sin(angle), np.cos(angle)]) * offset * geometry.cell_mm / pixel
    nearness = pixel / geometry.source_mm
    heading = along + crossing * nearness

    transposed = abs(heading[1]) > abs(heading[0])
    along, crossing, heading = (
        np.where(transposed, v[::-1], v) for v in (along, crossing, heading)
    )
    slope = heading[1] / heading[0]
    slope[abs(slope) < 1e-12] = 1e-12
    at_top = crossing[1] - slope * (middle + crossing[0])
    column = at_top + middle + PADDING[0]
    ends = np.clip(np.sort([-column / slope, (size + 1 - column) / slope], axis=0), -1, size)
    return Rays(
        transposed.astype(np.int64),
        np.clip(np.ceil(ends[0]), 0, size).astype(np.int64),
        np.clip(np.floor(ends[1]) + 1, 0, size).astype(np.int64),
        column,
        slope,
        pixel * np.hypot(1, slope),
        1 + nearness * (along[1] * at_top - along[0] * middle),
        nearness * (along[0] + along[1] * slope),
    )
