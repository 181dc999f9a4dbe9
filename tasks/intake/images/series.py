"""DICOM slices as volumes."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from fedmore.errors import FedmoreError
from tasks.intake.decoding import Slice, reading
from tasks.intake.images.dicom import DicomFile, read_plane

_SAME_PLACE_MM = 1e-3


def group_series(files: Iterable[DicomFile]) -> list[list[DicomFile]]:
    """Files that stack: those of one series, size and orientation. So a localizer stands apart."""
    groups = defaultdict(list)
    for file in files:
        with reading(file.path):
            plane = read_plane(file.header, 0)
        orientation = np.round([*plane.across, *plane.down] if plane else [], 3)
        names = (str(file.header.get(name)) for name in ("PatientID", "SeriesInstanceUID"))
        groups[*names, file.pixels.shape[1:], *orientation].append(file)
    return list(groups.values())


def in_order(slices: Iterable[tuple[DicomFile, Slice]]) -> list[tuple[DicomFile, Slice]]:
    """One series' slices in order of position. InstanceNumber is not trusted."""
    placed = sorted(slices, key=lambda pair: depth_of(pair[1]))
    for (file, entry), (following_file, following) in pairwise(placed):
        if depth_of(following) - depth_of(entry) < _SAME_PLACE_MM:
            raise FedmoreError(
                f"{file.path} and {following_file.path} hold slices at the same position.",
                "Remove copies, and keep one phase of a series that has several.",
            )
    return placed


def depth_of(entry: Slice) -> float:
    return entry.plane.depth if entry.plane else 0
