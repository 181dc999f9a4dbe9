"""The masses of a file, from its boxes or masks, in its own pixels and slices."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fedmore.errors import FedmoreError
from tasks.dbt.data.entries import Marked
from tasks.dbt.data.shrinking import shrink
from tasks.dbt.data.stacks import Stack, open_stack
from tasks.dbt.view import Boxes, Point
from tasks.intake.decoding import Frame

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


def read_masks(
    paths: Sequence[Path], stack: Stack, shape: tuple[int, int, int]
) -> NDArray[np.bool_]:
    """At the given shape. Any value but zero is a mass."""
    outlines = np.zeros(shape, bool)
    for mask in map(open_stack, paths):
        if mask.shape != stack.shape:
            raise FedmoreError(
                f"The mask {mask.path} is not the size of {stack.path}.",
                "Give the mask of the whole image, and not a crop.",
            )
        values = shrink(_binary(mask), shape)
        outlines |= values > values.max() / 2
    return outlines


def _binary(mask: Stack) -> Stack:
    def marked(frame: Frame) -> Frame:
        has_ripples = mask.path.suffix.lower() in {".jpg", ".jpeg"}
        return np.asarray(frame > has_ripples * frame.max() / 4, np.float32)

    return replace(mask, decode=lambda: map(marked, mask.decode()))


def outlined_boxes(outlines: NDArray[np.bool_]) -> Boxes:
    regions = ndimage.find_objects(ndimage.label(outlines, np.ones((3, 3, 3)))[0])
    ends = np.array([[(axis.start, axis.stop) for axis in region] for region in regions], float)
    first, last = np.moveaxis(ends.reshape(-1, 3, 2), 2, 0)
    return np.stack([(first + last) / 2, last - first], 1)
