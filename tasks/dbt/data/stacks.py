"""An image or a volume on disk, whose slices are decoded one at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from PIL import ExifTags, Image
from pydicom import Dataset

from tasks.dbt.data.names import ViewName
from tasks.intake import dicom, images
from tasks.intake.decoding import Frame, Slice, Vector, check_size, reading
from tasks.intake.nifti import is_nifti

_NIFTI_UNITS_MM = {"meter": 1000, "micron": 0.001}
_TURNED_BY_EXIF = {5, 6, 7, 8}


@dataclass(frozen=True)
class Stack:
    path: Path
    shape: tuple[int, int, int]
    decode: Callable[[], Iterator[Frame]]
    pixel_mm: tuple[float, float] | None = None
    slice_mm: float = 1.0
    name: ViewName = field(default_factory=ViewName)
    patient: str = ""
    study: str = ""
    is_dicom_volume: bool = False
    is_one_slice: bool = False
    """Whether it is part of a volume that has a file for each slice."""
    step: Vector | None = None
    """From one slice to the next, in the patient's coordinates."""

    def frames(self) -> Iterator[Frame]:
        with reading(self.path):
            count = 0
            for frame in self.decode():
                if not np.isfinite(frame).all():
                    raise ValueError("it holds values that are not numbers")
                count += 1
                yield frame
            if count != self.shape[0]:
                raise ValueError(f"it holds {count} of the {self.shape[0]} slices that it claims")


def is_stack(path: Path) -> bool:
    return is_nifti(path) or images.is_image(path)


def open_stack(path: Path) -> Stack:
    """Reads the header alone."""
    with reading(path):
        opener = _nifti if is_nifti(path) else _dicom if dicom.is_dicom(path) else _picture
        stack = opener(path)
        check_size(*stack.shape)
        return stack


def _dicom(path: Path) -> Stack:
    header = dicom.read_header(path)
    if "Rows" not in header:
        raise ValueError("it is not DICOM, or holds no pixels")
    count = int(header.get("NumberOfFrames") or 1)
    spacing = _measure(header, "PixelSpacing") or header.get("ImagerPixelSpacing")
    first, last = dicom.read_plane(header, 0), dicom.read_plane(header, count - 1)
    step = (last.origin - first.origin) / max(count - 1, 1) if first and last else np.zeros(3)
    stated = _measure(header, "SpacingBetweenSlices") or _measure(header, "SliceThickness")
    return Stack(
        path,
        (count, header.Rows, header.Columns),
        lambda: map(_without_padding, dicom.stream_slices(path)),
        pixel_mm=(float(spacing[0]), float(spacing[1])) if spacing and min(spacing) > 0 else None,
        slice_mm=float(np.linalg.norm(step)) or abs(float(stated or 1)),
        name=ViewName.of_header(header),
        patient=str(header.get("PatientID") or "").strip(),
        study=str(header.get("StudyInstanceUID") or ""),
        is_dicom_volume=count > 1,
        is_one_slice=count == 1 and first is not None,
        step=step if step.any() else None,
    )


def _measure(header: Dataset, keyword: str) -> Any:
    return dicom.frame_value(header, 0, "PixelMeasuresSequence", keyword)


def _without_padding(entry: Slice) -> Frame:
    lowest = entry.pixels.min(where=~np.asarray(entry.padding), initial=entry.pixels.max())
    return np.where(entry.padding, lowest, entry.pixels)


def _nifti(path: Path) -> Stack:
    # Kept open, since a compressed file would otherwise be read from its start for each slice.
    image: Any = nibabel.load(path, keep_file_open=True)
    if any(side > 1 for side in image.shape[3:]) or len(image.shape) < 2:
        raise ValueError(f"it has the shape {image.shape}, and is not one volume")
    columns, rows, count = (*image.shape, 1)[:3]
    if count > min(rows, columns):
        raise ValueError(
            f"it has the shape {image.shape}, where columns, rows and slices are wanted"
        )
    voxels = image.dataobj.reshape((columns, rows, count))
    unit = _NIFTI_UNITS_MM.get(image.header.get_xyzt_units()[0], 1)
    across, down, through = (unit * float(z) for z in (*image.header.get_zooms(), 1)[:3])
    return Stack(
        path,
        (count, rows, columns),
        lambda: (np.asarray(voxels[:, :, k], np.float32).T for k in range(count)),
        pixel_mm=(down, across),
        slice_mm=through or 1,
        name=ViewName.of_file_name(path.name),
    )


def _picture(path: Path) -> Stack:
    with Image.open(path, formats=images.FORMATS) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in _TURNED_BY_EXIF
        rows, columns = image.size if turned else image.size[::-1]
        shape = getattr(image, "n_frames", 1), rows, columns
    name = ViewName.of_file_name(path.name)
    return Stack(path, shape, lambda: images.picture_frames(path), name=name)
