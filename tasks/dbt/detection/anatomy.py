"""The nipple and the outline, from which places in a breast are measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tasks.dbt.view import Point, View

_FRONT = 0.85
"""The nipple is at least this share of the breast's length from the chest wall."""
_NIPPLE_MM, _CONTOUR_MM = 2.0, 8.0
_PROTRUSION_WEIGHT = 6
_BAND_MM = 4.0


@dataclass(frozen=True)
class Anatomy:
    nipple: Point
    """Its row and column, in millimetres."""
    axes: NDArray[np.float64]
    """Unit vectors: from the nipple into the breast, and across that towards the first row."""
    edges: NDArray[np.float64]
    """Distances behind the nipple, and the outline's lower and upper edge at each."""

    @classmethod
    def of(cls, view: View) -> Self:
        nipple = find_nipple(view.inside, view.voxel_mm[1:])
        step = max(round(1 / view.voxel_mm[1]), 1)
        offsets = (np.argwhere(view.inside[::step, ::step]) * step + 0.5) * view.voxel_mm[
            1:
        ] - nipple
        # Only the breast's front sets its axis: further back, an MLO takes in the armpit.
        inward = offsets[np.linalg.norm(offsets, axis=1) <= max(0.7 * nipple[1], _BAND_MM)].mean(0)
        inward /= np.linalg.norm(inward) or 1
        axes = np.array([inward, [inward[1], -inward[0]]])
        behind, across = axes @ offsets.T
        bands = np.maximum(behind // _BAND_MM, 0)
        edges = [
            ((band + 0.5) * _BAND_MM, across[bands == band].min(), across[bands == band].max())
            for band in np.unique(bands[behind <= max(nipple[1], _BAND_MM)])
        ]
        return cls(nipple, axes, np.array(edges).T)

    def share_across(self, points: Point) -> Point:
        """From -1 at the outline's lower edge, through 0 behind the nipple, to 1 at its upper."""
        behind, across = self.axes @ (points - self.nipple).T
        lower, upper = (np.abs(np.interp(behind, self.edges[0], edge)) for edge in self.edges[1:])
        return np.asarray(across / np.maximum(np.where(across > 0, upper, lower), 1))


def find_nipple(inside: NDArray[np.bool_], pixel_mm: Point) -> Point:
    """Where the front of the outline stands out most; without a bump, its farthest point."""
    reach = np.where(inside, np.arange(1, inside.shape[1] + 1), 0).max(1) * pixel_mm[1]
    near, contour = (
        ndimage.gaussian_filter1d(reach, scale / pixel_mm[0], mode="nearest")
        for scale in (_NIPPLE_MM, _CONTOUR_MM)
    )
    merit = np.where(near >= _FRONT * near.max(), near + _PROTRUSION_WEIGHT * (near - contour), -1)
    row = int(merit.argmax())
    return np.array([(row + 0.5) * pixel_mm[0], reach[row]])
