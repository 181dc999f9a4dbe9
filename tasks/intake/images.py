"""PNG, JPEG, TIFF and DICOM as grey frames."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.uid import ImplicitVRLittleEndian

from fedmore.errors import FedmoreError
from tasks.catalogue import Skipped
from tasks.intake.files import files_under

Frame = NDArray[np.float32]

MAX_SIDE = 8192
MAX_PIXELS = 2**30
"""In all the frames of one file."""

_FORMATS = ("PNG", "JPEG", "TIFF")
_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".dcm", ".dicom"}
_LUMA = np.array([0.299, 0.587, 0.114])


def is_image(path: Path) -> bool:
    """Whether a file found in a folder is meant as an image, rather than a stray."""
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR":
        return False
    return path.suffix.lower() in _SUFFIXES or _is_dicom(path)


def find_images(paths: Iterable[Path]) -> Iterator[Path | Skipped]:
    """Each file that is named, and the images in each folder that is."""
    for path in paths:
        if not path.exists():
            raise FedmoreError(f"{path} does not exist.", "Give image files, or folders of them.")
        if not path.is_dir():
            yield path
            continue
        found = [f if is_image(f) else Skipped(f, "not an image") for f in files_under(path)]
        if all(isinstance(entry, Skipped) for entry in found):
            raise FedmoreError(f"{path} holds no images.", "PNG, JPEG, TIFF and DICOM are read.")
        yield from found


def read_frames(path: Path) -> list[Frame]:
    """Each frame at its own size and depth, with higher values brighter."""
    with _reading(path):
        frames = _dicom_frames(path) if _is_dicom(path) else _picture_frames(path)
        if not all(np.isfinite(frame).all() for frame in frames):
            raise ValueError("it holds values that are not numbers")
        return frames


def patient_id(path: Path) -> str:
    """The DICOM PatientID, or nothing."""
    with _reading(path):
        if not _is_dicom(path):
            return ""
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        return str(header.get("PatientID") or "").strip()


def content_digest(path: Path) -> str:
    with _reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Decoders raise many kinds of error, and warn of quirks that do not touch the pixels."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        if isinstance(error, UnidentifiedImageError):
            cause = "it is not a PNG, JPEG, TIFF or DICOM image"
        else:
            cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise FedmoreError(
            f"Cannot read the image {path}: {cause.rstrip('.')}.",
            "Export it again, or leave it out.",
        ) from None


def _is_dicom(path: Path) -> bool:
    return path.suffix.lower() in {".dcm", ".dicom"} or pydicom.misc.is_dicom(path)


def _check_size(frames: int, height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE or frames * height * width > MAX_PIXELS:
        raise ValueError(
            f"it claims {frames} frame(s) of {width}x{height} pixels, past the limit of "
            f"{MAX_SIDE} a side and {MAX_PIXELS:,} in all"
        )


def _picture_frames(path: Path) -> list[Frame]:
    frames = []
    with Image.open(path, formats=_FORMATS) as image:
        for page in ImageSequence.Iterator(image):
            _check_size(getattr(image, "n_frames", 1), page.height, page.width)
            upright = ImageOps.exif_transpose(page)
            grey = upright if upright.mode[0] in "IF" else upright.convert("L")
            frames.append(np.asarray(grey, np.float32))
    return frames


def _dicom_frames(path: Path) -> list[Frame]:
    dataset = pydicom.dcmread(path, force=True)
    if "Rows" not in dataset:
        raise ValueError("it is not DICOM, or holds no pixels")
    count = int(dataset.get("NumberOfFrames") or 1)
    _check_size(count, dataset.Rows, dataset.Columns)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    pixels = dataset.pixel_array
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = apply_color_lut(pixels, dataset)[..., :3] @ _LUMA
    elif dataset.SamplesPerPixel == 3:
        pixels = pixels @ _LUMA
    elif "ModalityLUTSequence" not in dataset:
        # In angiography such a table undoes the display curve, so only a rescale is applied.
        pixels = apply_modality_lut(pixels, dataset)
    frames = pixels.astype(np.float32).reshape(-1, dataset.Rows, dataset.Columns)
    return list(-frames if dataset.PhotometricInterpretation == "MONOCHROME1" else frames)
