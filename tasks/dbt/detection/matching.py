"""Carrying a place from one view of a breast to the other, through the o'clock system (4.4)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tasks.dbt.detection.anatomy import Anatomy
from tasks.dbt.detection.search import RESPONSE_MM, coarsen
from tasks.dbt.formulas import cross_correlation
from tasks.dbt.view import Point, View

_ARC = np.radians(np.arange(-90, 91))
_TEMPLATE_MM = 10
_LEEWAY_MM = 12
"""How far from the mapped place, within a slice, the template is tried."""
_SLICE_LEEWAY = 0.15
"""Likewise through the slices, as a share of the thickness."""


@dataclass(frozen=True)
class Clock:
    """A place as seen from the front, over the breast's radius there."""

    outward: float
    upward: float
    nipple_mm: float

    def hour(self, side: float) -> int:
        """Outward is 3 o'clock in a left breast, and 9 in a right one."""
        return round(np.degrees(np.arctan2(side * self.outward, self.upward)) / 30) % 12 or 12


class PlacedView:
    def __init__(self, view: View) -> None:
        self.view = view
        self.anatomy = Anatomy.of(view)
        self._image = torch.cat(
            [coarsen(torch.from_numpy(s[None]).float(), view) for s in view.image]
        )
        self._voxel_mm = view.extent / self._image.shape
        cosine, sine = np.cos(np.radians(view.angle)), np.sin(np.radians(view.angle))
        self._to_clock = np.array([[cosine, -sine], [sine, cosine]])

    def nipple_mm(self, point: Point) -> float:
        return float(np.linalg.norm(point[1:] - self.anatomy.nipple))

    def to_clock(self, point: Point) -> Clock:
        """The slice gives the coordinate that the image lacks, along a round breast's chord."""
        across = float(np.clip(self.anatomy.share_across(point[1:]), -1, 1))
        through = (2 * point[0] / self.view.extent[0] - 1) * np.sqrt(1 - across**2)
        outward, upward = self._to_clock @ [across, through]
        return Clock(outward, upward, self.nipple_mm(point))

    def from_clock(self, clock: Clock) -> Point:
        """On the arc at the same distance from the nipple."""
        across, through = self._to_clock.T @ [clock.outward, clock.upward]
        directions = np.stack([np.cos(_ARC), np.sin(_ARC)], 1) @ self.anatomy.axes
        arc = self.anatomy.nipple + clock.nipple_mm * directions
        place = arc[np.abs(self.anatomy.share_across(arc) - across).argmin()]
        depth = (1 + through / np.sqrt(max(1 - across**2, 1e-6))) / 2 * self.view.extent[0]
        return np.asarray(np.clip([depth, *place], 0, self.view.extent))

    def match(self, point: Point, other: "PlacedView") -> Point:
        """Where a point of this view lies in the other."""
        mapped = other.from_clock(self.to_clock(point))
        index = min(int(point[0] / self._voxel_mm[0]), len(self._image) - 1)
        template = self._region(point, _TEMPLATE_MM)[index]
        depths = (np.arange(len(other._image)) + 0.5) * other._voxel_mm[0]
        leeway = max(_SLICE_LEEWAY * other.view.extent[0], other._voxel_mm[0])
        near = np.abs(depths - mapped[0]) <= leeway
        candidates = other._region(mapped, _TEMPLATE_MM + _LEEWAY_MM)[near]
        best = cross_correlation(template, candidates).flatten(1).amax(1).argmax()
        return np.array([depths[near][int(best)], *mapped[1:]])

    def _region(self, point: Point, reach_mm: float) -> Tensor:
        reach = round(reach_mm / max(RESPONSE_MM, self.view.voxel_mm[1]))
        rows, columns = (
            (int(point[axis] / self._voxel_mm[axis]) + torch.arange(-reach, reach + 1)).clamp(
                0, self._image.shape[axis] - 1
            )
            for axis in (1, 2)
        )
        return self._image[:, rows][:, :, columns]
