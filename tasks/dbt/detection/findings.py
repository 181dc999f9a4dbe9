"""From a stack of responses to scored boxes, by mean-shift."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from tasks.dbt.detection.search import Response
from tasks.dbt.view import Boxes, Point

LEAST_SCORE = 0.05
MOST_FINDINGS = 20

_BANDWIDTH_MM = 2.0
_SEEDS = 200
_STEPS = 30
_SETTLED_MM = 0.05
_LEAST_APART_MM = np.array([12.0, 6.0, 6.0])
"""Tomosynthesis smears a mass over slices, so modes above one another are one finding."""


@dataclass(frozen=True)
class Finding:
    centre: Point
    size: Point
    score: float


def find_modes(
    response: Response, extent: Point, half_peak_width: float = 1, least: float = LEAST_SCORE
) -> list[Finding]:
    """Best first. A score is the response averaged under the kernel at its mode.

    `half_peak_width` is the share of a box over which the response is above half its peak.
    """
    voxel = extent / response.shape
    density = ndimage.gaussian_filter(response, _BANDWIDTH_MM / voxel, mode="nearest")
    seeds = np.argwhere((density == ndimage.maximum_filter(density, 3)) & (density >= least))
    findings: list[Finding] = []
    for seed in seeds[np.argsort(-density[tuple(seeds.T)], kind="stable")[:_SEEDS]]:
        centre = mean_shift(response, voxel, (seed + 0.5) * voxel)
        if not any(_covers(better, centre) for better in findings):
            size = _half_peak_size(response, density, seed) * voxel / half_peak_width
            findings.append(Finding(centre, np.minimum(size, extent), float(density[tuple(seed)])))
        if len(findings) == MOST_FINDINGS:
            break
    return findings


def mean_shift(weights: Response, voxel: Point, start: Point) -> Point:
    """Climb to the nearest mode of the voxels' weights, under a Gaussian kernel."""
    centre = start
    for _ in range(_STEPS):
        low = np.maximum((centre - 3 * _BANDWIDTH_MM) // voxel, 0).astype(int)
        high = np.minimum((centre + 3 * _BANDWIDTH_MM) // voxel + 1, weights.shape).astype(int)
        near = tuple(map(slice, low, high))
        points = (np.mgrid[near].reshape(3, -1).T + 0.5) * voxel
        kernel = np.exp(-((points - centre) ** 2).sum(1) / (2 * _BANDWIDTH_MM**2))
        previous, centre = centre, np.average(points, 0, kernel * weights[near].ravel() + 1e-30)
        if np.abs(centre - previous).max() < _SETTLED_MM:
            break
    return centre


def as_boxes(findings: Sequence[Finding]) -> Boxes:
    return np.array([(finding.centre, finding.size) for finding in findings]).reshape(-1, 2, 3)


def _covers(finding: Finding, point: Point) -> bool:
    reach = np.maximum(finding.size / 2, _LEAST_APART_MM)
    return bool((((point - finding.centre) / reach) ** 2).sum() < 1)


def _half_peak_size(response: Response, density: Response, peak: Point) -> Point:
    """In voxels: the unbroken run through the peak along each axis."""
    here, runs = tuple(peak), []
    level = max(response[here], density[here]) / 2
    for axis, index in enumerate(here):
        line = response[(*here[:axis], slice(None), *here[axis + 1 :])]
        gaps = np.array([-1, *np.flatnonzero(line < level), len(line)])
        runs.append(gaps[gaps > index].min() - gaps[gaps < index].max() - 1)
    return np.array(runs, float)
