"""Whether values are Hounsfield units, in which air is -1000 and water 0."""

from collections.abc import Sequence

import numpy as np

from tasks.intake.decoding import Frame, Slice, UnfitError

AIR = -1000.0

_BELOW_AIR = -1500
"""Scanners fill what they have not measured with -2000 or less, and do not always say so."""
_TRACE = 0.001
_SAMPLED_SIDE = 128


def require_hounsfield(slices: Sequence[Slice], intercept: float | None = None) -> None:
    """`intercept` is that of the rescaling, if a DICOM header states one."""
    values = np.stack([_sampled(entry) for entry in slices])
    if _is_lowered(values):
        cause = "its air is near -2000"
    elif not _share(values, _BELOW_AIR, np.inf) or (intercept or 0) < AIR / 2:
        return
    elif _is_raised(values):
        cause = "its tissue is near +1000"
    # A small field may hold no air. Then a header has to vouch for it, and its fat as well.
    elif _share(values, _BELOW_AIR, AIR / 2 if intercept is None else -30) < _TRACE:
        cause = "nothing in it is near air's -1000"
    else:
        return
    raise UnfitError(
        f"{cause}, so it is not CT in Hounsfield units",
        "Export it again, with the scanner's rescale slope and intercept applied once.",
    )


def _is_raised(values: Frame) -> bool:
    """As without its intercept. Its padding may then pass for air, but nothing for fat or lung."""
    return _share(values, 850, 1200) > max(0.08, 10 * _share(values, -900, -50))


def _is_lowered(values: Frame) -> bool:
    """As with its intercept applied twice. Padding, unlike air, keeps to the corners."""
    _, rows, columns = values.shape
    middle = values[:, rows // 10 : rows - rows // 10, columns // 10 : columns - columns // 10]
    air = _share(middle, -2100, _BELOW_AIR)
    return air > 0.1 and _share(values, -1200, -800) > max(0.05, 5 * _share(values, -200, 300))


def _share(values: Frame, low: float, high: float) -> float:
    return float(np.mean((low <= values) & (values < high)))


def _sampled(entry: Slice) -> Frame:
    step = max(min(entry.pixels.shape) // _SAMPLED_SIDE, 1)
    return np.where(entry.padding, np.nan, entry.pixels)[::step, ::step].copy()
