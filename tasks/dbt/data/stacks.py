"""An image or a volume on disk, whose slices are decoded one at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from tasks.dbt.data.kinds import require_breast_image
from tasks.dbt.data.names import ViewName
from tasks.intake.decoding import Frame, Plane, Slice, UnfitError, Vector, check_spacing, reading
from tasks.intake.images import dicom, is_image, nifti, pictures
from tasks.intake.images.frames import checked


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
    affine: nifti.Affine | None = None
    """If the file says where it lies."""

    @property
    def step(self) -> Vector | None:
        """From one slice to the next, in the patient's coordinates."""
        return self.affine[:3, 2] if self.affine is not None and self.shape[0] > 1 else None

    def frames(self) -> Iterator[Frame]:
        with reading(self.path):
            count = 0
            for frame in checked(self.path, self.decode()):
                count += 1
                yield frame
            if count != self.shape[0]:
                raise ValueError(f"it holds {count} of the {self.shape[0]} slices that it claims")


def is_stack(path: Path) -> bool:
    return nifti.is_nifti(path) or is_image(path)


def open_stack(path: Path, is_mask: bool = False) -> Stack:
    """Reads the header alone."""
    with reading(path):
        if nifti.is_nifti(path):
            stack = _nifti(path, is_mask)
        else:
            stack = _dicom(path, is_mask) if dicom.is_dicom(path) else _picture(path)
        if stack.pixel_mm and not is_mask:
            check_spacing(*stack.pixel_mm)
        return stack


def _dicom(path: Path, is_mask: bool) -> Stack:
    file = dicom.open_dicom(path)
    header, count = file.header, file.pixels.shape[0]
    if not is_mask:
        require_breast_image(header, count)
    sign = 1 if is_mask else dicom.brightness(header)
    planes = [plane for index in range(count) if (plane := dicom.read_plane(header, index))]
    affine = _affine(planes) if len(planes) == count else None
    measures = (
        dicom.frame_value(header, 0, "PixelMeasuresSequence", keyword)
        for keyword in ("SpacingBetweenSlices", "SliceThickness")
    )
    stated = abs(float(next(filter(None, measures), 1)))
    return Stack(
        path,
        file.pixels.shape,
        lambda: (_without_padding(entry, sign) for entry in file.slices()),
        pixel_mm=dicom.pixel_spacing(header, 0),
        slice_mm=stated if affine is None or count == 1 else float(np.linalg.norm(affine[:3, 2])),
        name=ViewName.of_header(header).or_else(ViewName.of_path(path)),
        patient=str(header.get("PatientID") or "").strip(),
        study=str(header.get("StudyInstanceUID") or ""),
        is_dicom_volume=count > 1,
        is_one_slice=count == 1 and bool(planes),
        affine=affine,
    )


def _affine(planes: list[Plane]) -> nifti.Affine | None:
    """None if the frames all claim one place."""
    steps = np.diff([plane.origin for plane in planes], axis=0)
    if len(steps) and not steps.any():
        return None
    step = steps.mean(0) if len(steps) else planes[0].normal
    if (steps @ step <= 0).any():
        raise UnfitError(
            "its frames do not follow each other in space",
            "Export it again, with its slices in order and each of them once.",
        )
    return nifti.affine_of(planes[0], step)


def _without_padding(entry: Slice, sign: int) -> Frame:
    pixels = sign * entry.pixels
    lowest = pixels.min(where=~np.asarray(entry.padding), initial=pixels.max())
    return np.where(entry.padding, lowest, pixels)


def _nifti(path: Path, is_mask: bool) -> Stack:
    file = nifti.open_nifti(path)
    if file.shape[0] > min(file.shape[1:]) and not is_mask:
        raise UnfitError(
            f"it has the shape {file.shape[::-1]}, where columns, rows and slices are wanted",
            "Save it with its slices along the last axis.",
        )
    across, down, through = np.linalg.norm(file.affine[:3, :3], axis=0).tolist()
    return Stack(
        path,
        file.shape,
        file.frames,
        pixel_mm=(down, across),
        slice_mm=through,
        name=ViewName.of_path(path),
        affine=file.affine if file.is_placed else None,
    )


def _picture(path: Path) -> Stack:
    _, shape, _ = pictures.picture_header(path)
    return Stack(path, shape, partial(pictures.picture_frames, path), name=ViewName.of_path(path))
