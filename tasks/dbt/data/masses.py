"""The masses of a file, from its boxes or masks, in its own pixels and slices."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fedmore.errors import FedmoreError
from tasks.dbt.data.entries import Marked
from tasks.dbt.data.stacks import Stack
from tasks.dbt.view import Boxes, Point

_ROUNDING_PIXELS = 1


def marked_box(box: Marked, stack: Stack, pixel_mm: Point) -> Boxes:
    """A table seldom gives a depth. A mass is then taken to be as deep as it is wide and high."""
    slices, rows, columns = stack.shape
    if slices > 1 and box.slice is None:
        raise FedmoreError(
            f"{box.place}: {stack.path} is a volume, and the box has no slice.",
            "Give its central slice, counted from 0, in a slice column.",
        )
    middle = box.slice if slices > 1 and box.slice else 0
    overhang = max(-box.x, -box.y, box.x + box.width - columns, box.y + box.height - rows)
    if overhang > _ROUNDING_PIXELS or not 0 <= middle <= slices - 1:
        depth = f" and slices 0 to {slices - 1}" if slices > 1 else ""
        raise FedmoreError(
            f"{box.place}: the box lies outside {stack.path}, which has {columns} columns, "
            f"{rows} rows{depth}.",
            "x and y are its top-left corner, in pixels.",
        )
    round_depth = (box.height * pixel_mm[1] + box.width * pixel_mm[2]) / 2 / pixel_mm[0]
    centre = middle + 0.5, box.y + box.height / 2, box.x + box.width / 2
    return np.array([centre, (box.depth or round_depth, box.height, box.width)])


def outlined_boxes(outlines: NDArray[np.bool_]) -> Boxes:
    regions = ndimage.find_objects(ndimage.label(outlines, np.ones((3, 3, 3)))[0])
    ends = np.array([[(axis.start, axis.stop) for axis in region] for region in regions], float)
    first, last = np.moveaxis(ends.reshape(-1, 3, 2), 2, 0)
    return np.stack([(first + last) / 2, last - first], 1)
