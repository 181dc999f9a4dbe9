"""Making a view of a file."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fedmore.errors import FedmoreError
from tasks.dbt.data.entries import Entry
from tasks.dbt.data.masks import read_masks
from tasks.dbt.data.masses import marked_box, outlined_boxes
from tasks.dbt.data.orientation import WRONG_SIDE, Orientation
from tasks.dbt.data.shrinking import find_breast, shrink, source_mm, working_shape
from tasks.dbt.data.stacks import Stack, open_stack
from tasks.dbt.settings import DbtSettings
from tasks.dbt.view import AIR, Boxes, View
from tasks.intake.decoding import Frame

_BRIGHTEST = 8.0
_MOST_MASKED = 0.6


def load_view(entry: Entry, settings: DbtSettings) -> tuple[View, Orientation]:
    return view_of_stack(open_stack(entry.path), entry, settings)


def view_of_stack(stack: Stack, entry: Entry, settings: DbtSettings) -> tuple[View, Orientation]:
    pixel_mm, shape = source_mm(stack, settings), working_shape(stack, settings)
    marked = np.array([marked_box(box, stack, pixel_mm) for box in entry.boxes]).reshape(-1, 2, 3)
    slabs = shrink(stack, shape)
    inside = find_breast(stack, slabs, settings.pixel_mm)
    orientation = Orientation.of(stack, entry.name, inside)
    if entry.boxes and orientation.doubt == WRONG_SIDE:
        raise FedmoreError(f"{entry.boxes[0].place}: for {entry.path}, {WRONG_SIDE}.")
    axes = tuple(axis for axis, flips in enumerate(orientation.stored_flips) if flips)
    inside = np.flip(inside[None], axes)
    crop = slice(None), *ndimage.find_objects(inside[0] * 1)[0]
    outlines = np.zeros((0, 0, 0), bool)
    if entry.masks:
        whole = np.flip(read_masks(entry.masks, stack, shape), axes)
        _require_masses(whole, inside[0], entry.masks[0])
        outlines = whole[crop]

    voxel_mm = pixel_mm * stack.shape / shape
    corner = np.array([0, crop[1].start, crop[2].start]) * voxel_mm / pixel_mm
    mirrored = np.array(orientation.shown_flips)
    study = f"{entry.patient}/{entry.study or stack.study}"
    view = View(
        image=_standardise(np.flip(slabs, axes)[crop], inside[crop][0]),
        inside=inside[crop][0].copy(),
        voxel_mm=voxel_mm,
        masses=outlined_boxes(outlines) * voxel_mm if entry.masks else marked,
        outlines=outlines,
        source_shape=np.array(stack.shape, float),
        source_origin=np.where(mirrored, stack.shape - corner, corner),
        source_mm=np.where(mirrored, -pixel_mm, pixel_mm),
        side=orientation.side,
        angle=orientation.degrees,
        study=_number(study),
        breast=_number(f"{study}/{orientation.name.side}"),
    )
    if entry.boxes:
        view = replace(view, masses=view.from_source(marked))
        _require_in_breast(view.masses, view, entry, stack)
    return view, orientation


def _standardise(slabs: Frame, inside: NDArray[np.bool_]) -> NDArray[np.float16]:
    """Slab by slab, so that a full-size volume is not copied."""
    mean = np.mean([slab[inside].mean(dtype=np.float64) for slab in slabs])
    spread = np.sqrt(np.mean([np.square(slab[inside] - mean).mean() for slab in slabs])) or 1
    image = np.empty(slabs.shape, np.float16)
    for target, slab in zip(image, slabs, strict=True):
        target[:] = np.where(inside, np.clip((slab - mean) / spread, AIR, _BRIGHTEST), AIR)
    return image


def _require_in_breast(masses: Boxes, view: View, entry: Entry, stack: Stack) -> None:
    """Boxes that were drawn on an image the other way up would teach the network noise."""
    for (centre, size), box in zip(masses / view.voxel_mm, entry.boxes, strict=True):
        low, high = (np.maximum(centre + end * size / 2, 0)[1:].astype(int) for end in (-1, 1))
        if not view.inside[low[0] : high[0] + 1, low[1] : high[1] + 1].any():
            shown = ", as it is shown: with a left breast's chest wall on the left"
            raise FedmoreError(
                f"{box.place}: the box lies outside the breast in {stack.path}.",
                f"Count x and y from the top left of the image{shown * stack.is_dicom_volume}.",
            )


def _require_masses(outlines: NDArray[np.bool_], inside: NDArray[np.bool_], mask: Path) -> None:
    if outlines[:, inside].mean() > _MOST_MASKED:
        raise FedmoreError(
            f"The mask {mask} covers most of the breast.", "It should be zero but for masses."
        )
    if outlines.any() and not outlines[:, inside].any():
        raise FedmoreError(
            f"The mask {mask} lies outside the breast.", "Save it the same way up as its image."
        )


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7], "big")
