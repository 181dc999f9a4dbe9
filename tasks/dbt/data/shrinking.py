"""Bringing a stack to the network's scale as it is read, and finding the breast in it."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fedmore.errors import FedmoreError
from tasks.dbt.data.stacks import Stack
from tasks.dbt.settings import DbtSettings
from tasks.dbt.view import Point
from tasks.intake.decoding import Frame, check_size, reading
from tasks.intake.images import resize

_OUTLINE_MM = 1.0
_ABOVE_AIR = 0.06
"""The share of an image's range at which the breast begins."""
_THINNEST_MM = 5


def source_mm(stack: Stack, settings: DbtSettings) -> Point:
    assumed = settings.picture_height_mm / stack.shape[1]
    return np.array([stack.slice_mm, *(stack.pixel_mm or (assumed, assumed))])


def working_shape(stack: Stack, settings: DbtSettings) -> tuple[int, int, int]:
    voxel = [max(settings.slice_mm, stack.slice_mm), settings.pixel_mm, settings.pixel_mm]
    slices, rows, columns = np.maximum(
        np.round(stack.shape * source_mm(stack, settings) / voxel), 1
    )
    with reading(stack.path):
        try:
            check_size(int(slices), int(rows), int(columns))
        except ValueError:
            raise ValueError(
                f"its pixel size makes it {rows * voxel[1]:,.0f} mm high, too large to search"
            ) from None
    return int(slices), int(rows), int(columns)


def shrink(stack: Stack, shape: tuple[int, int, int]) -> Frame:
    frames, slabs = stack.frames(), np.zeros(shape, np.float32)
    edges = np.linspace(0, stack.shape[0], len(slabs) + 1).round().astype(int)
    for slab, count in zip(slabs, np.diff(edges), strict=True):
        for frame in islice(frames, count):
            slab += resize(frame, *shape[1:]) / count
    next(frames, None)  # At its end, the stack checks that no slice was left over.
    return slabs


def find_breast(stack: Stack, slabs: Frame, pixel_mm: float) -> NDArray[np.bool_]:
    """The largest region above the air. Labels, markers and a film's thin borders fall away."""
    shadow, step = slabs.max(0), max(round(_OUTLINE_MM / pixel_mm), 1)
    coarse = shadow[::step, ::step]
    if _is_negative(coarse):
        raise FedmoreError(
            f"{stack.path} is bright where air should be, so it is a negative or a crop.",
            "Export the whole image, with the air black.",
        )
    low, high = np.percentile(coarse, [2, 99])
    above = ndimage.binary_fill_holes(coarse > low + _ABOVE_AIR * (high - low))
    size = max(round(_THINNEST_MM / (step * pixel_mm)), 1)
    regions, count = ndimage.label(ndimage.grey_opening(above, size, mode="constant"))
    if not count:
        raise FedmoreError(f"{stack.path} shows no breast.", "Leave it out.")
    breast = regions == np.bincount(regions.ravel())[1:].argmax() + 1
    # Opening takes the nipple's tip too, which this gives back.
    breast = ndimage.binary_dilation(breast, iterations=size // 2 + 1, mask=above)
    return np.asarray(breast.repeat(step, 0).repeat(step, 1)[: len(shadow), : shadow.shape[1]])


def _is_negative(shadow: Frame) -> bool:
    """Air takes up most of the rim. That is taken a little way in, past a film's borders."""
    inset = min(shadow.shape) // 20
    inner = shadow[inset : len(shadow) - inset, inset : shadow.shape[1] - inset]
    low, high = np.percentile(inner, [2, 98])
    rim = np.concatenate([inner[0], inner[-1], inner[:, 0], inner[:, -1]])
    bright, dark = np.mean(rim > high - (high - low) / 10), np.mean(rim < low + (high - low) / 10)
    return bool(bright > max(0.4, 1.5 * dark))
