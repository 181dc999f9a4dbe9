"""Digits as files hold them: in pairs of IDX files, or as pictures."""

import gzip
import hashlib
import math
import re
import struct
import threading
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from fedmore.errors import FedmoreError
from tasks.catalogue import SYNTHETIC_MARKER, Catalogue, Record, Skipped, Split
from tasks.intake.decoding import MAX_PIXELS, most_bytes, open_plain_or_gzipped, reading
from tasks.intake.files import files_under, require_folder
from tasks.intake.images import resize
from tasks.intake.images.copies import require_agreement
from tasks.intake.images.frames import open_frames
from tasks.intake.images.modality import require_modality

SIDE = 28
LABELS = tuple("0123456789")

_BOX = 20
_SPLITS: dict[str, Split] = {"train": "train", "val": "validation", "t10k": "test", "test": "test"}
_UNSIGNED_BYTES = b"\0\0\x08"
_READING = threading.Lock()
"""Or each thread would read the whole file for its first image."""


def scan_idx_files(root: Path) -> Catalogue:
    require_folder(root)
    pairs: dict[str, dict[str, Path]] = {}
    skipped = []
    for path in sorted(files_under(root), key=lambda path: path.suffix.lower() == ".gz"):
        name = re.fullmatch(r"(.*)(images|labels)[^/]*", path.relative_to(root).as_posix().lower())
        if name and is_idx(path):
            if (used := pairs.setdefault(name[1], {}).setdefault(name[2], path)) != path:
                skipped.append(Skipped(path, f"{used.name} is used in its place"))
        elif path.name != SYNTHETIC_MARKER:
            skipped.append(Skipped(path, "not an IDX file of images or labels"))
    records: list[Record] = []
    firsts: dict[bytes, Record] = {}
    for prefix in sorted(pairs, key=len):
        if not (own := list(_records(prefix, pairs[prefix]))):
            continue
        digest = hashlib.sha256(read_idx(own[0].path, SIDE, SIDE).data).digest()
        if (first := firsts.setdefault(digest, own[0])) is own[0]:
            records += own
        else:
            require_agreement([first, own[0]])
            skipped.append(Skipped(own[0].path, f"a copy of {first.path}"))
    if not records:
        raise FedmoreError(
            f"{root} holds no digits.",
            "It needs IDX files such as train-images-idx3-ubyte and train-labels-idx1-ubyte.",
        )
    return Catalogue.build(root, records, skipped)


def _records(prefix: str, pair: dict[str, Path]) -> Iterator[Record]:
    if len(pair) == 1:
        ((kind, path),) = pair.items()
        lacking = "labels" if kind == "images" else "images"
        raise FedmoreError(f"{path} has no file of {lacking} beside it.", "Add it, named alike.")
    labels, images = read_idx(pair["labels"]), read_idx(pair["images"], SIDE, SIDE)
    if len(labels) != len(images) or labels.max(initial=0) > 9:
        raise FedmoreError(
            f"{pair['labels']} does not give a digit for each of the {len(images):,} images.",
            "Check that the two files belong together.",
        )
    stem = prefix.rpartition("/")[2]
    split = next((split for word, split in _SPLITS.items() if word in stem), None)
    for index, label in enumerate(labels):
        fields = {"label": str(label), "index": str(index)}
        yield Record(pair["images"], f"{prefix}{index}", split, fields)


def scaled(images: Tensor) -> Tensor:
    # By powers of two, which keeps every value on the cipher's grid.
    return (images.unsqueeze(1) / 64).sub_(0.5)


def digit_in_picture(path: Path) -> NDArray[np.uint8]:
    """As MNIST has them: light on dark, fitted to 20x20, with the centre of mass in the middle."""
    header, frames = open_frames(path)
    with reading(path):
        require_modality(header, (), "pictures of digits")
    frame, *_ = frames
    ink = np.abs(frame - np.median(np.r_[frame[0], frame[-1], frame[:, 0], frame[:, -1]]))
    if not ink.any():
        raise FedmoreError(f"The image {path} is blank.", "Give a picture of one digit.")
    return centre_digit(ink) if frame.shape != (SIDE, SIDE) else _to_bytes(ink)


def centre_digit(ink: NDArray[np.float32]) -> NDArray[np.uint8]:
    ink = np.where(ink > ink.max() / 4, ink, 0)
    (box,) = ndimage.find_objects((ink > 0).astype(np.uint8))
    height, width = (max(round(side * _BOX / max(ink[box].shape)), 1) for side in ink[box].shape)
    canvas = np.pad(resize(ink[box], height, width), ((0, SIDE - height), (0, SIDE - width)))
    offset = np.round(SIDE / 2 - np.array(ndimage.center_of_mass(canvas)))
    return _to_bytes(ndimage.shift(canvas, offset, order=0))


def _to_bytes(ink: NDArray[np.float32]) -> NDArray[np.uint8]:
    return np.asarray(np.round(ink * (255 / ink.max())), np.uint8)


def is_idx(path: Path) -> bool:
    name = path.name.lower()
    return not name.startswith(".") and ("ubyte" in name or ".idx" in name)


def read_idx(path: Path, *item_shape: int) -> NDArray[np.uint8]:
    with _READING:
        values = _read(path, path.stat().st_ctime_ns)
    if values.shape[1:] != item_shape:
        wanted = f"images of {item_shape[0]}x{item_shape[1]}" if item_shape else "labels"
        raise FedmoreError(f"{path} has the shape {values.shape}.", f"It should hold {wanted}.")
    return values


def write_idx(path: Path, values: NDArray[np.uint8]) -> None:
    header = _UNSIGNED_BYTES + struct.pack(f">B{values.ndim}I", values.ndim, *values.shape)
    path.write_bytes(header + values.tobytes())


@lru_cache(maxsize=4)
def _read(path: Path, _changed_at: int) -> NDArray[np.uint8]:
    """Remembered, since a file is asked for once for each of its images."""
    try:
        with open_plain_or_gzipped(path) as file:
            magic, dimensions = struct.unpack("3sB", file.read(4))
            if magic != _UNSIGNED_BYTES or not dimensions:
                raise ValueError("it is not an IDX file of bytes")
            shape = struct.unpack(f">{dimensions}I", file.read(4 * dimensions))
            if (size := math.prod(shape)) > MAX_PIXELS:
                raise ValueError(f"it claims the shape {shape}, past {MAX_PIXELS:,} values")
            if size > most_bytes(path) or len(content := file.read(size + 1)) != size:
                raise ValueError(f"its length does not fit the shape {shape} in its header")
    except (ValueError, EOFError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise FedmoreError(
            f"Cannot read {path}: {error}.",
            "Fetch it again. Its name should end in .gz if, and only if, it is gzipped.",
        ) from None
    return np.frombuffer(content, np.uint8).reshape(shape)
