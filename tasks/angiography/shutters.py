"""What a DICOM header's shutters and collimator leave open."""

from collections.abc import Iterator

import numpy as np
from pydicom import Dataset

from tasks.angiography.field import Mask, polygon
from tasks.intake.decoding import UnfitError

_SIDES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
_GROUPS = ("FrameDisplayShutterSequence", "CollimatorShapeSequence")
_LEAST_OPEN = 0.02


def stated_field(header: Dataset, rows: int, columns: int) -> Mask:
    field = np.ones((rows, columns), bool)
    for holder in _holders(header):
        for kind in ("Shutter", "Collimator"):
            for opening in _openings(holder, kind, rows, columns):
                field &= opening
    if field.mean() < _LEAST_OPEN:
        raise UnfitError(
            "by its header, its shutter or collimator hides nearly all of it",
            "Export it again, without the shutter.",
        )
    return field


def _holders(header: Dataset) -> list[Dataset]:
    groups = (
        *header.get("SharedFunctionalGroupsSequence", []),
        *header.get("PerFrameFunctionalGroupsSequence", [])[:1],
    )
    return [header, *(item for group in groups for name in _GROUPS for item in group.get(name, []))]


def _openings(holder: Dataset, kind: str, rows: int, columns: int) -> Iterator[Mask]:
    """DICOM counts from 1, and gives a row before a column. Zeros stand for what is unknown."""
    shapes = str(holder.get(f"{kind}Shape"))
    y, x = np.ogrid[1 : rows + 1, 1 : columns + 1]
    if "RECTANGULAR" in shapes:
        left, right, top, bottom = (holder.get(f"{kind}{side}Edge") or 0 for side in _SIDES)
        yield (left <= x) & (x <= (right or columns)) & (top <= y) & (y <= (bottom or rows))
    centre, radius = (holder.get(f"{part}OfCircular{kind}") for part in ("Center", "Radius"))
    if "CIRCULAR" in shapes and centre and radius:
        yield np.hypot(y - centre[0], x - centre[1]) <= radius
    if "POLYGONAL" in shapes and (corners := holder.get(f"VerticesOfThePolygonal{kind}")):
        yield polygon(np.array(corners, int).reshape(-1, 2) - 1, rows, columns)
