"""What all image formats share: their slices and limits, and how a failure is told."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

from fedmore.errors import FedmoreError

Frame = NDArray[np.float32]
Vector = NDArray[np.floating]

MAX_SIDE = 8192
MAX_PIXELS = 2**30
"""In all the frames of one file."""


NAME = "imagecodecs"
DECODER_DEPENDENCIES = dict.fromkeys(
    (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), (NAME,)
)

# Naming them keeps out any other decoder that happens to be installed.
DECODERS = {
    **dict.fromkeys(DECODER_DEPENDENCIES, NAME),
    **dict.fromkeys((uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEG2000Lossless), "pillow"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    uid.RLELossless: "pydicom",
}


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
    if max(height, width) > MAX_SIDE or frames * height * width > MAX_PIXELS:
        raise ValueError(
            f"it claims {frames} frame(s) of {width}x{height} pixels, past the limit of "
            f"{MAX_SIDE} a side and {MAX_PIXELS:,} in all"
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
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


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode(frame: bytes, runner: DecodeRunner) -> bytes:
    # Colour is left as it is stored, for pydicom to convert.
    colour = "RGB" if runner.samples_per_pixel == 3 else None
    pixels = imagecodecs.jpeg8_decode(frame, colorspace=colour, outcolorspace=colour)
    runner.set_option("planar_configuration", 0)
    return bytes(pixels.astype(f"<u{runner.bits_allocated // 8}").tobytes())


for _syntax in DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin(NAME, (__name__, "decode"))
