"""Whether values are Hounsfield units, in which air is -1000 and water 0."""

from collections.abc import Sequence

import numpy as np

from tasks.intake.decoding import Slice, UnfitError

AIR = -1000.0

_BELOW_AIR = -1500
"""Scanners fill what they have not measured with -2000 or less, and do not always say so."""
_TRACE = 0.001
_SAMPLED_SIDE = 128
_REMEDY = "Export it again in Hounsfield units, with the scanner's rescale slope and intercept."


def require_hounsfield(slices: Sequence[Slice], intercept: float | None = None) -> None:
    """`intercept` is that of the rescaling, if a DICOM header states one."""
    values = np.stack([_sampled(entry) for entry in slices])

    def share(low: float, high: float) -> float:
        return float(np.mean((low <= values) & (values < high)))

    air, tissue = share(_BELOW_AIR, AIR / 2), share(-200, 300)
    rows, columns = values.shape[1:]
    middle = values[:, rows // 10 : rows - rows // 10, columns // 10 : columns - columns // 10]
    sunken = np.mean((middle > -2100) & (middle < _BELOW_AIR))
    if sunken > 0.15 and tissue < air / 5 and share(-1200, -800) > 0.05 and share(-700, 3000):
        raise UnfitError(
            "its air is near -2000, so it was rescaled twice and is not in Hounsfield units",
            _REMEDY,
        )
    # Without its intercept, tissue lies near 1024, and resampled padding leaves a trace near air.
    if air > max(_TRACE, share(850, 1200) / 10) or not share(_BELOW_AIR, np.inf):
        return
    # A small field may hold no air. Then the header has to vouch for it, or else its fat.
    if intercept is None or (intercept > AIR / 2 and share(AIR, -30) < 5 * _TRACE):
        raise UnfitError(
            "nothing in it is near air's -1000, so it is not CT in Hounsfield units", _REMEDY
        )


def _sampled(entry: Slice) -> np.ndarray:
    step = max(min(entry.pixels.shape) // _SAMPLED_SIDE, 1)
    return np.where(entry.padding, np.nan, entry.pixels)[::step, ::step].copy()
