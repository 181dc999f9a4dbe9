"""DICOM objects as grey frames, and slices as volumes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import iter_pixels
from pydicom.uid import DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian
from pydicom.valuerep import format_number_as_ds

from fedmore.errors import FedmoreError
from tasks.intake.decoding import DECODERS, Plane, Slice, check_size, reading

_LUMA = np.array([0.299, 0.587, 0.114])
_FIRST_GROUPS = {b"\x02\x00", b"\x08\x00"}
_SAME_PLACE_MM = 1e-3


def is_dicom(path: Path) -> bool:
    """By its name, its preamble or, in old files that have none, its first element's group."""
    with path.open("rb") as file:
        start = file.read(132)
    named = path.suffix.lower() in {".dcm", ".dicom"}
    return named or start[128:] == b"DICM" or (start[:2] in _FIRST_GROUPS and start[3:4] == b"\0")


def is_image(path: Path) -> bool:
    """Unlike a DICOMDIR or a dose report. A damaged file counts, so that it is reported."""
    with suppress(FedmoreError), reading(path):
        header = read_header(path)
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        return "Rows" in header or not kind or "Image" in kind.name
    return True


def read_header(path: Path) -> Dataset:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def stored_pixels(path: Path) -> tuple[Dataset, NDArray[Any]]:
    """The values as they are stored, with an axis for frames."""
    header = read_header(path)
    if "Rows" not in header:
        raise ValueError("it is not DICOM, or holds no pixels")
    count = int(header.get("NumberOfFrames") or 1)
    check_size(count, header.Rows, header.Columns)
    dataset = pydicom.dcmread(path, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    dataset.pixel_array_options(
        decoding_plugin=DECODERS.get(dataset.file_meta.TransferSyntaxUID, "")
    )
    colours = (3,) if dataset.get("SamplesPerPixel") == 3 else ()
    return dataset, dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns, *colours)


def read_slices(path: Path) -> list[Slice]:
    """Rescaled, with higher values brighter. Frames that lie apart in space are put in order."""
    dataset, pixels = stored_pixels(path)
    slices = [_as_slice(dataset, index, frame) for index, frame in enumerate(pixels)]
    return sorted(slices, key=_depth) if all(entry.plane for entry in slices) else slices


def stream_slices(path: Path) -> Iterator[Slice]:
    """In the order in which they are stored, with one in memory at a time."""
    header = read_header(path)
    syntax = header.file_meta.get("TransferSyntaxUID")
    if not syntax or syntax == DeflatedExplicitVRLittleEndian:
        frames = iter(stored_pixels(path)[1])
    else:
        frames = iter_pixels(path, decoding_plugin=DECODERS.get(syntax, ""))
    return (_as_slice(header, index, frame) for index, frame in enumerate(frames))


def _as_slice(header: Dataset, index: int, frame: NDArray[Any]) -> Slice:
    if header.PhotometricInterpretation == "PALETTE COLOR":
        frame = apply_color_lut(frame, header)
    if frame.ndim == 3:
        frame = frame[..., :3] @ _LUMA
    sign = -1 if header.PhotometricInterpretation == "MONOCHROME1" else 1
    # A ModalityLUTSequence is left alone: in angiography it undoes the display curve.
    slope, intercept = (
        frame_value(header, index, "PixelValueTransformationSequence", name)
        for name in ("RescaleSlope", "RescaleIntercept")
    )
    rescaled = frame.astype(np.float32) * float(slope or 1) + float(intercept or 0)
    return Slice(sign * rescaled, read_plane(header, index), _padding(header, frame))


def group_series(paths: Iterable[Path]) -> list[list[Path]]:
    """Files that stack: those of one series, size and orientation. So a localizer stands apart."""
    groups = defaultdict(list)
    for path in paths:
        with reading(path):
            header = read_header(path)
            plane = read_plane(header, 0)
            orientation = np.round([*plane.across, *plane.down] if plane else [], 3)
            size = header.get("Rows"), header.get("Columns")
        groups[header.get("SeriesInstanceUID"), size, *orientation].append(path)
    return list(groups.values())


def read_series(series: Iterable[Path]) -> list[tuple[Path, Slice]]:
    """One series' slices in order of position. InstanceNumber is not trusted."""
    placed = []
    for path in series:
        with reading(path):
            placed += [(path, entry) for entry in read_slices(path)]
            if placed[-1][1].plane is None:
                raise ValueError("it does not say where its slice lies")
    placed.sort(key=lambda pair: _depth(pair[1]))
    for (path, entry), (following_path, following) in pairwise(placed):
        if _depth(following) - _depth(entry) < _SAME_PLACE_MM:
            raise FedmoreError(
                f"{path} and {following_path} hold slices at the same position.",
                "Remove copies, and keep one phase of a series that has several.",
            )
    return placed


def read_plane(dataset: Dataset, index: int) -> Plane | None:
    position = frame_value(dataset, index, "PlanePositionSequence", "ImagePositionPatient")
    cosines = frame_value(dataset, index, "PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = frame_value(dataset, index, "PixelMeasuresSequence", "PixelSpacing")
    if not (position and cosines and spacing and min(spacing) > 0):
        return None
    across, down = np.array(cosines, float).reshape(2, 3)
    return Plane(np.array(position, float), across, down, (float(spacing[0]), float(spacing[1])))


def build_dataset(**elements: Any) -> Dataset:
    dataset = Dataset()
    for name, value in elements.items():
        setattr(dataset, name, value)
    return dataset


def decimals(values: Iterable[float]) -> list[str]:
    """Within the 16 characters that DICOM allows each."""
    return [format_number_as_ds(round(float(value), 8)) for value in values]


def _depth(entry: Slice) -> float:
    return entry.plane.depth if entry.plane else 0


def _padding(dataset: Dataset, stored: NDArray[Any]) -> NDArray[np.bool_] | bool:
    if (value := dataset.get("PixelPaddingValue")) is None or stored.dtype.kind == "f":
        return False
    # Files give the value signed or unsigned, whichever their pixels are.
    ends = np.array([value, dataset.get("PixelPaddingRangeLimit", value)]).astype(stored.dtype)
    return np.asarray((ends.min() <= stored) & (stored <= ends.max()))


def frame_value(dataset: Dataset, index: int, group: str, keyword: str) -> Any:
    """An enhanced object keeps it for each frame or for all; a classic one at the top."""
    own = dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
    for groups in (*own, *dataset.get("SharedFunctionalGroupsSequence", [])):
        if groups.get(group) and keyword in groups[group][0]:
            return groups[group][0].get(keyword)
    return dataset.get(keyword)
