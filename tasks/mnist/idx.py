"""MNIST's IDX files of bytes, plain or gzipped."""

import gzip
import math
import struct
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedmore.errors import FedmoreError
from tasks.intake.decoding import MAX_PIXELS

_UNSIGNED_BYTES = b"\0\0\x08"


def is_idx(path: Path) -> bool:
    name = path.name.lower()
    return not name.startswith(".") and ("ubyte" in name or ".idx" in name)


def read_idx(path: Path, *item_shape: int) -> NDArray[np.uint8]:
    values = _read(path, path.stat().st_ctime_ns)
    if values.shape[1:] != item_shape:
        wanted = f"images of {item_shape[0]}x{item_shape[1]}" if item_shape else "labels"
        raise FedmoreError(f"{path} has the shape {values.shape}.", f"It should hold {wanted}.")
    return values


def write_idx(path: Path, values: NDArray[np.uint8]) -> None:
    header = _UNSIGNED_BYTES + struct.pack(f">B{values.ndim}I", values.ndim, *values.shape)
    path.write_bytes(header + values.tobytes())


@lru_cache(maxsize=1)
def _read(path: Path, _changed_at: int) -> NDArray[np.uint8]:
    """Remembered, since a file is asked for once for each of its images."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, dimensions = struct.unpack("3sB", file.read(4))
            if magic != _UNSIGNED_BYTES or not dimensions:
                raise ValueError("it is not an IDX file of bytes")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            if (size := math.prod(shape)) > MAX_PIXELS:
                raise ValueError(f"it claims the shape {shape}, past {MAX_PIXELS:,} values")
            if len(content := file.read(size + 1)) != size:
                raise ValueError(f"its length does not fit the shape {shape} in its header")
    except (ValueError, EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise FedmoreError(
            f"Cannot read {path}: {error}.",
            "Fetch it again. Its name should end in .gz if, and only if, it is gzipped.",
        ) from None
    return np.frombuffer(content, np.uint8).reshape(shape)
