"""What all image formats share: their slices and limits, and how a failure is told."""

import gzip
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from fedmore.errors import FedmoreError

Frame = NDArray[np.float32]
Vector = NDArray[np.floating]

MAX_SIDE = 8192
MAX_PIXELS = 2**30
"""In all the frames of one file."""
_PIXEL_MM = (0.01, 20)
_MOST_DEFLATED = 1032
"""No gzip file holds more than this many times its size."""

# Decoders warn of quirks that do not touch the pixels. No filter can be set for one thread alone.
warnings.filterwarnings("ignore", module=r"(nibabel|PIL|pydicom)\b")


@dataclass(frozen=True)
class Plane:
    """Where a slice lies, in DICOM's millimetres: towards the patient's left, back and head."""

    origin: Vector
    """The centre of the first pixel."""
    across: Vector
    down: Vector
    spacing: tuple[float, float]
    """Between rows, and between columns."""

    @classmethod
    def axial(cls, size: int, pixel_mm: float, height_mm: float) -> Self:
        corner = -(size - 1) / 2 * pixel_mm
        across, down, _ = np.eye(3)
        return cls(np.array([corner, corner, height_mm]), across, down, (pixel_mm, pixel_mm))

    @property
    def normal(self) -> Vector:
        return np.cross(self.across, self.down)

    @property
    def depth(self) -> float:
        return float(self.normal @ self.origin)


@dataclass(frozen=True)
class Slice:
    pixels: Frame
    plane: Plane | None
    padding: NDArray[np.bool_] | bool = False
    """Which pixels only fill out the rectangle."""


def check_size(frames: int, height: int, width: int) -> None:
    """For what a header claims, before any memory is taken on its word."""
    if min(frames, height, width) < 1:
        raise ValueError("it claims to hold no pixels")
    if max(height, width) > MAX_SIDE or frames * height * width > MAX_PIXELS:
        raise ValueError(
            f"it claims {frames} frame(s) of {width}x{height} pixels, past the limit of "
            f"{MAX_SIDE} a side and {MAX_PIXELS:,} in all"
        )


def open_plain_or_gzipped(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def most_bytes(path: Path) -> int:
    """That such a file can hold."""
    return path.stat().st_size * (_MOST_DEFLATED if path.suffix.lower() == ".gz" else 1)


def check_spacing(*millimetres: float) -> None:
    if not all(_PIXEL_MM[0] <= size <= _PIXEL_MM[1] for size in millimetres):
        raise UnfitError(
            f"it gives its pixels a size of {millimetres[0]:.3g} by {millimetres[1]:.3g} mm",
            "Correct the spacing, or its unit, in the header.",
        )


class UnfitError(ValueError):
    """A cause that has a remedy of its own. `reading` adds the file's name."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.remedy = remedy


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Decoders raise many kinds of error, and some have no text."""
    try:
        yield
    except FedmoreError:
        raise
    except UnfitError as error:
        raise FedmoreError(f"Cannot use the image {path}: {error}.", error.remedy) from None
    except Exception as error:
        raise FedmoreError(
            f"Cannot read the image {path}: {_cause(error).rstrip('.')}.",
            "Export it again, or leave it out.",
        ) from None


def _cause(error: Exception) -> str:
    if isinstance(error, UnidentifiedImageError):
        return "it is not a PNG, JPEG, TIFF or DICOM image"
    if isinstance(error, MemoryError):
        return "it needs more memory than there is"
    text = getattr(error, "strerror", None) or " ".join(str(error).split())
    return text or f"it is damaged ({type(error).__name__})"
