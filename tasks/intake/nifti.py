"""NIfTI volumes as axial slices, laid out as DICOM would have them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform

from fedmore.errors import FedmoreError
from fedmore.system.files import write_atomically
from tasks.intake.decoding import Plane, Slice, check_size

_TO_DICOM = np.diag([-1.0, -1.0, 1.0, 1.0])
"""NIfTI's x and y point right and forward, and DICOM's the other way. It is its own inverse."""


def is_nifti(path: Path) -> bool:
    return not path.name.startswith(".") and path.name.lower().endswith((".nii", ".nii.gz"))


def patient_of(relative: Path) -> str:
    """The format names nobody. A BIDS subject is one patient, and otherwise each file is."""
    subject = re.search(r"\bsub-[a-z0-9]+", relative.as_posix().lower())
    return subject[0] if subject else relative.as_posix().lower().removesuffix(".gz")


def read_axial_slices(path: Path) -> list[Slice]:
    image: Any = nibabel.squeeze_image(nibabel.load(path))
    if len(image.shape) > 3:
        raise ValueError(f"it has the shape {image.shape}, and is not one volume")
    shape = (*image.shape, 1)[:3]
    check_size(shape[2], shape[1], shape[0])
    image = nibabel.Nifti1Image(image.get_fdata(dtype=np.float32).reshape(shape), image.affine)
    image = image.as_reoriented(ornt_transform(io_orientation(image.affine), axcodes2ornt("LPS")))
    across, down, step, origin = (_TO_DICOM @ image.affine)[:3].T
    spacing = float(np.linalg.norm(down)), float(np.linalg.norm(across))
    return [
        Slice(pixels, Plane(origin + index * step, across / spacing[1], down / spacing[0], spacing))
        for index, pixels in enumerate(np.asarray(image.dataobj).T)
    ]


def write_nifti(path: Path, volume: np.ndarray, planes: Sequence[Plane]) -> None:
    first, steps = planes[0], np.diff([plane.origin for plane in planes], axis=0)
    step = steps.mean(0) if len(steps) else first.normal
    if not np.allclose(steps, step, rtol=0, atol=0.05):
        raise FedmoreError("NIfTI cannot hold slices that are unevenly spaced.", "Write DICOM.")
    affine = np.eye(4)
    affine[:3] = np.array(
        [first.across * first.spacing[1], first.down * first.spacing[0], step, first.origin]
    ).T
    image = nibabel.Nifti1Image(volume.T, _TO_DICOM @ affine)
    image.header.set_xyzt_units("mm")
    write_atomically(path, image.to_bytes())
