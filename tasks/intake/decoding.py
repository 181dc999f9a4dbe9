"""What all image formats share: their limits, and how a failure is told."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from fedmore.errors import FedmoreError

Frame = NDArray[np.float32]

MAX_SIDE = 8192
MAX_PIXELS = 2**30
"""In all the frames of one file."""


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
