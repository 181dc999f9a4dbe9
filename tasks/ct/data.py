"""Axial CT slices from DICOM and NIfTI, and their fitting to the scanner's field."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from tasks.ct.hounsfield import AIR, require_hounsfield
from tasks.ct.operators.geometry import Geometry
from tasks.intake.decoding import MAX_SIDE, Plane, Slice, UnfitError, check_spacing, reading
from tasks.intake.images import dicom, nifti
from tasks.intake.images.series import depth_of


def read_ct(path: Path) -> list[Slice]:
    if not nifti.is_nifti(path):
        return dicom_slices(dicom.open_dicom(path))
    with reading(path):
        return _checked(nifti.open_nifti(path).axial_slices(), intercept=None)


def dicom_slices(file: dicom.DicomFile) -> list[Slice]:
    """Hounsfield units do not depend on how they are shown, so MONOCHROME1 changes nothing."""
    with reading(file.path):
        intercept = dicom.rescale_value(file.header, 0, "RescaleIntercept")
        slices = sorted(file.slices(), key=depth_of)
        return _checked(slices, None if intercept in {None, ""} else float(intercept))


def _checked(slices: list[Slice], intercept: float | None) -> list[Slice]:
    for entry in slices:
        if entry.plane is None:
            raise ValueError("it does not say where its slice lies")
        check_spacing(*entry.plane.spacing)
    require_hounsfield(slices, intercept)
    return slices


def fit(source: Slice, geometry: Geometry) -> tuple[Tensor, Plane]:
    """The whole slice, centred in a square of the field's width or more, as (1, size, size).

    The plane tells where that square lies in the patient.
    """
    if (plane := source.plane) is None:
        raise ValueError("A slice needs a position.")
    units = np.where(
        source.padding | ~np.isfinite(source.pixels), AIR, np.maximum(source.pixels, AIR)
    )
    shape, spacing = np.array(units.shape), np.array(plane.spacing)
    side = max(geometry.field_mm, *(shape * spacing))
    if side / spacing.min() > MAX_SIDE:
        raise UnfitError(
            f"its pixels of {spacing.min():.3g} mm are too fine for a field of {side:.0f} mm",
            "Correct the spacing, or its unit, in the header. Or else lower field_mm.",
        )
    margins = (side / spacing - shape) / 2
    pads = [math.ceil(margin - 1e-6) for margin in margins]
    padded = np.pad(1 + units / 1000, [(pad, pad) for pad in pads]).astype(np.float32)
    top, left = np.maximum(pads - margins, 0)
    box = left, top, padded.shape[1] - left, padded.shape[0] - top
    pixel = side / geometry.size
    method = Image.Resampling.BOX if pixel >= max(spacing) else Image.Resampling.BILINEAR
    image = np.array(Image.fromarray(padded).resize((geometry.size,) * 2, method, box))
    down, across = (shape - 1) / 2 * spacing - (side - pixel) / 2
    origin = plane.origin + down * plane.down + across * plane.across
    return torch.from_numpy(image)[None], replace(plane, origin=origin, spacing=(pixel, pixel))


def fitted_images(path: Path, geometry: Geometry) -> Iterator[Tensor]:
    """Those that hold any of the body."""
    with reading(path):
        images = (fit(entry, geometry)[0] for entry in read_ct(path))
        yield from (image for image in images if image.max() > 0.2)
