"""PNG, JPEG, TIFF and DICOM as grey frames, and files that are there twice."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from fedmore.errors import FedmoreError
from tasks.catalogue import Record, Skipped, Unusable
from tasks.intake import dicom
from tasks.intake.decoding import Frame, check_size, reading
from tasks.intake.files import files_under

Content = TypeVar("Content")

FORMATS = ("PNG", "JPEG", "TIFF")
_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff"}


def is_image(path: Path) -> bool:
    """Whether a file found in a folder is meant as an image, rather than a stray."""
    if path.name.startswith(".") or not path.is_file():
        return False
    return path.suffix.lower() in _SUFFIXES or (dicom.is_dicom(path) and dicom.is_image(path))


def read_each(
    paths: Iterable[Path],
    read: Callable[[Path], Content],
    wanted: Callable[[Path], bool] = is_image,
) -> Iterator[tuple[Path, Content] | Skipped]:
    """Each file that is named, and the images in each folder that is."""
    for path in paths:
        files = {f: wanted(f) for f in files_under(path)} if path.is_dir() else {path: True}
        if not any(files.values()):
            yield Unusable(path, f"{path} holds no images. PNG, JPEG, TIFF and DICOM are read.")
            continue
        for file, is_wanted in files.items():
            try:
                yield (file, read(file)) if is_wanted else Skipped(file, "not an image")
            except FedmoreError as error:
                yield Unusable(file, str(error))


def read_frames(path: Path) -> list[Frame]:
    """Each frame at its own size and depth, with higher values brighter."""
    with reading(path):
        if dicom.is_dicom(path):
            frames = [entry.pixels for entry in dicom.read_slices(path)]
        else:
            frames = list(picture_frames(path))
        if not all(np.isfinite(frame).all() for frame in frames):
            raise ValueError("it holds values that are not numbers")
        return frames


def resize(frame: Frame, height: int, width: int) -> Frame:
    shrinks = frame.shape[0] >= height and frame.shape[1] >= width
    method = Image.Resampling.BOX if shrinks else Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(frame).resize((width, height), method))


def patient_id(path: Path) -> str:
    """The DICOM PatientID, or nothing."""
    with reading(path):
        header = dicom.read_header(path) if dicom.is_dicom(path) else None
        return str((header and header.get("PatientID")) or "").strip()


def content_digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def picture_frames(path: Path) -> Iterator[Frame]:
    with Image.open(path, formats=FORMATS) as image:
        for page in ImageSequence.Iterator(image):
            check_size(getattr(image, "n_frames", 1), page.height, page.width)
            upright = ImageOps.exif_transpose(page)
            grey = upright if upright.mode[0] in "IF" else _on_white(upright).convert("L")
            yield np.asarray(grey, np.float32)


def _on_white(image: Image.Image) -> Image.Image:
    """As a viewer shows it. What lies under a transparent pixel is arbitrary."""
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


def without_copies(records: Iterable[Record]) -> Iterator[Record | Skipped]:
    """Under two patients, one image could end up on both sides of a split."""
    ordered = sorted(records, key=lambda record: record.path)
    sizes = Counter(record.path.stat().st_size for record in ordered)
    firsts: dict[str, Record] = {}
    for record in ordered:
        may_be_copy = sizes[record.path.stat().st_size] > 1
        first = firsts.setdefault(content_digest(record.path), record) if may_be_copy else record
        other_label = first.fields.get("label") != record.fields.get("label")
        if other_label or {first.split, record.split} == {"train", "test"}:
            raise FedmoreError(
                f"{first.path} and {record.path} are the same image, "
                f"with different {'labels' if other_label else 'splits'}.",
                "Remove the one that is wrong.",
            )
        same = first.patient == record.patient
        yield record if same else Skipped(record.path, f"a copy of {first.path}")
