"""Two detectors that need no model. Their constants were chosen on training phantoms."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage

from tasks.dbt.detection.findings import Finding, find_modes
from tasks.dbt.detection.search import Response, coarsen
from tasks.dbt.view import View

_SKIN_MM = 5.0
_BLOB_SCALES_MM = (2.0, 3.0, 4.5)
_THROUGH_MM = 1.0
_THRESHOLD_SCALE_MM = 3.0


def by_threshold(view: View) -> list[Finding]:
    """The brightest places. Sweeping the score sweeps the threshold."""
    image, voxel, core = _tissue(view)
    return _modes(ndimage.gaussian_filter(image, _THRESHOLD_SCALE_MM / voxel) / 4, core, view)


def by_blob_filter(view: View) -> list[Finding]:
    """The lesser of the two curvatures in a slice, so that lines and edges count for nothing."""
    image, voxel, core = _tissue(view)

    def roundness(scale_mm: float) -> Response:
        sigma = [_THROUGH_MM, scale_mm, scale_mm] / voxel
        yy, xx, xy = (
            ndimage.gaussian_filter(image, sigma, order, mode="nearest") * sigma[1] * sigma[2]
            for order in ((0, 2, 0), (0, 0, 2), (0, 1, 1))
        )
        return np.asarray(-(yy + xx) / 2 - np.hypot((yy - xx) / 2, xy))

    return _modes(3 * np.max(list(map(roundness, _BLOB_SCALES_MM)), 0), core, view)


BASELINES: dict[str, Callable[[View], list[Finding]]] = {
    "threshold": by_threshold,
    "blob": by_blob_filter,
}


def _tissue(view: View) -> tuple[Response, np.ndarray, np.ndarray]:
    """With the skin and the air replaced by the nearest tissue, so that the edge is no blob."""
    image = np.concatenate([coarsen(torch.from_numpy(s[None]).float(), view) for s in view.image])
    inside = coarsen(torch.from_numpy(view.inside[None]).float(), view)[0].numpy() > 0.5
    voxel = view.extent / image.shape
    core = ndimage.distance_transform_edt(inside, voxel[1:]) > _SKIN_MM
    rows, columns = ndimage.distance_transform_edt(~core, return_indices=True)[1]
    return image[:, rows, columns], voxel, core


def _modes(strength: Response, core: np.ndarray, view: View) -> list[Finding]:
    positive = np.maximum(strength, 0) * core
    return find_modes(positive / (1 + positive), view.extent)
