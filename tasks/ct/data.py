"""Axial CT slices from DICOM and NIfTI, and their fitting to the scanner's field."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pydicom import Dataset
from torch import Tensor

from fedmore.errors import FedmoreError
from tasks.catalogue import SYNTHETIC_MARKER, Catalogue, Record, Skipped
from tasks.ct.operators.geometry import Geometry
from tasks.intake import dicom, nifti
from tasks.intake.decoding import Plane, Slice, reading
from tasks.intake.files import files_under, folder_names, require_folder, split_named_in
from tasks.intake.images import without_copies

AIR = -1000.0

_LEAST_AXIAL = 0.8
"""Of the normal's part along the body, which allows for a tilted gantry."""


def why_not_axial_ct(path: Path) -> str | None:
    if nifti.is_nifti(path):
        return None
    if path.name.startswith(".") or not (dicom.is_dicom(path) and dicom.is_image(path)):
        return "not a DICOM or NIfTI image"
    with reading(path):
        return _objection(dicom.read_header(path))


def _objection(header: Dataset) -> str | None:
    if "Rows" not in header:
        raise ValueError("it is not DICOM, or holds no pixels")
    if (modality := header.get("Modality")) != "CT":
        return f"not CT, but {modality or 'of no stated modality'}"
    if "LOCALIZER" in str(header.get("ImageType")):
        return "a localizer"
    if (plane := dicom.read_plane(header, 0)) is None:
        return "without a position and a pixel spacing"
    if abs(plane.normal[2]) < _LEAST_AXIAL:
        return "a reformat, not an axial slice"
    unit = dicom.frame_value(header, 0, "PixelValueTransformationSequence", "RescaleType") or "HU"
    # Vendors spell it in several ways, and an original image is in it by definition.
    is_hounsfield = unit.upper().startswith(("HU", "HOUN")) or "ORIGINAL" in str(
        header.get("ImageType")
    )
    return None if is_hounsfield and header.SamplesPerPixel == 1 else "not in Hounsfield units"


def scan_slices(root: Path) -> Catalogue:
    require_folder(root)
    records, skipped = [], []
    for path in files_under(root):
        if path.name == SYNTHETIC_MARKER:
            continue
        if reason := why_not_axial_ct(path):
            skipped.append(Skipped(path, reason))
            continue
        split = split_named_in(folder_names(path, root))
        records.append(Record(path, _patient(path, root), split))
    if not records:
        example = f" {skipped[0].path} is {skipped[0].reason}." if skipped else ""
        raise FedmoreError(f"{root} holds no axial CT.{example}", "DICOM and NIfTI are read.")
    # A DICOM's copy names the same patient, so those need not be read through.
    volumes = [record for record in records if nifti.is_nifti(record.path)]
    copies = {entry.path: entry for entry in without_copies(volumes) if isinstance(entry, Skipped)}
    originals = [record for record in records if record.path not in copies]
    return Catalogue.build(root, originals, [*skipped, *copies.values()])


def _patient(path: Path, root: Path) -> str:
    if nifti.is_nifti(path):
        return nifti.patient_of(path.relative_to(root))
    header = dicom.read_header(path)
    return str(header.get("PatientID") or header.get("StudyInstanceUID") or path.parent).casefold()


def read_ct(path: Path) -> list[Slice]:
    with reading(path):
        if not nifti.is_nifti(path):
            return dicom.read_slices(path)
        slices = nifti.read_axial_slices(path)
        # The format does not say what it holds.
        if min(entry.pixels.min() for entry in slices) > AIR / 2:
            raise ValueError(
                "nothing in it is near air's -1000, so it is not CT in Hounsfield units"
            )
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
    images = (fit(entry, geometry)[0] for entry in read_ct(path))
    return (image for image in images if image.max() > 0.2)
