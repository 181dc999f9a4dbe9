"""Masks, brought onto the voxels of their image."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation
from numpy.typing import NDArray

from fedmore.errors import FedmoreError
from tasks.dbt.data.shrinking import shrink
from tasks.dbt.data.stacks import Stack, open_stack
from tasks.intake.decoding import Frame, reading

_AS_STORED = np.array([[0, 1], [1, 1], [2, 1]])
_MOST_VOXELS_APART = 0.75
"""Tools differ by half a voxel on where a volume begins."""


def read_masks(
    paths: Sequence[Path], stack: Stack, shape: tuple[int, int, int]
) -> NDArray[np.bool_]:
    """At the given shape. Any value but zero is a mass."""
    outlines = np.zeros(shape, bool)
    for path in paths:
        mask = open_stack(path, is_mask=True)
        with reading(path):
            turn = _turn(mask, stack)
        # It is shrunk as it is stored, so that it is never whole in memory.
        columns, rows, slices = (shape[::-1][axis] for axis in turn[:, 0])
        values = apply_orientation(shrink(_binary(mask), (slices, rows, columns)).T, turn).T
        outlines |= values > values.max() / 2
    return outlines


def _turn(mask: Stack, stack: Stack) -> NDArray[np.int_]:
    """For the mask's columns, rows and slices: which axis of the image each is, and which way."""
    to_image = None
    if mask.affine is not None and stack.affine is not None:
        to_image = np.linalg.solve(stack.affine, mask.affine)
    turn = _AS_STORED if to_image is None else io_orientation(to_image).astype(int)
    if mask.shape[::-1] != tuple(stack.shape[::-1][axis] for axis in turn[:, 0]):
        raise FedmoreError(
            f"The mask {mask.path} is not the size of {stack.path}.",
            "Give the mask of the whole image, and not a crop.",
        )
    if to_image is not None:
        corners = np.array(list(product(*((0, side - 1) for side in stack.shape[::-1]), [1]))).T
        found = to_image @ inv_ornt_aff(turn, mask.shape[::-1]) @ corners
        if np.abs(found - corners).max() > _MOST_VOXELS_APART:
            raise FedmoreError(
                f"By their headers, the mask {mask.path} does not lie where {stack.path} does.",
                "Save the mask with its image's position, orientation and spacing.",
            )
    return turn


def _binary(mask: Stack) -> Stack:
    def marked(frame: Frame) -> Frame:
        has_ripples = mask.path.suffix.lower() in {".jpg", ".jpeg"}
        return np.asarray(frame > has_ripples * frame.max() / 4, np.float32)

    return replace(mask, decode=lambda: map(marked, mask.decode()))
