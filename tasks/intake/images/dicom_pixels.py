"""A DICOM file's stored values, read from where its header ends."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import pydicom
from numpy.typing import NDArray
from pydicom.datadict import keyword_for_tag
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import iter_pixels
from pydicom.uid import UID

from tasks.intake.decoding import check_size
from tasks.intake.images.jpeg_plugin import DECODERS

_PIXEL_VRS = {b"OB", b"OW", b"OF", b"OD", b"UN"}


@dataclass(frozen=True)
class StoredPixels:
    """All that decoding needs. It is small, so that a scan can keep one for each file."""

    path: Path
    syntax: UID
    offset: int
    options: dict[str, Any]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.options["number_of_frames"], self.options["rows"], self.options["columns"]

    def frames(self) -> Iterator[NDArray[Any]]:
        """The values as they are stored, with one frame in memory at a time."""
        count = 0
        for frame in self._decode():
            count += 1
            check_size(count, *self.shape[1:])
            yield frame
        if count < self.shape[0]:
            raise ValueError(f"it holds {count} of the {self.shape[0]} frames that it claims")

    def _decode(self) -> Iterator[NDArray[Any]]:
        if self.syntax.is_deflated:
            yield from iter_pixels(pydicom.dcmread(self.path))
            return
        with self.path.open("rb") as file:
            element = self._element(file)
            options: dict[str, Any] = self.options | {
                "pixel_keyword": keyword_for_tag(element.tag),
                "pixel_vr": element.VR,
                "decoding_plugin": DECODERS.get(self.syntax, ""),
            }
            if not self.syntax.is_encapsulated:
                options["number_of_frames"] = self._frames_held(element)
            file.seek(element.value_tell)
            yield from (frame for frame, _ in get_decoder(self.syntax).iter_array(file, **options))

    def _element(self, file: BinaryIO) -> RawDataElement:
        file.seek(self.offset)
        # Some files are not encoded as their transfer syntax says.
        is_implicit = file.read(6)[4:] not in _PIXEL_VRS
        file.seek(self.offset)
        elements = data_element_generator(
            file, is_implicit, self.syntax.is_little_endian, defer_size=0
        )
        with suppress(EOFError):
            if isinstance(element := next(elements, None), RawDataElement):
                return element
        raise ValueError("it is cut short")

    def _frames_held(self, element: RawDataElement) -> int:
        is_halved = self.options.get("photometric_interpretation") == "YBR_FULL_422"
        samples = 2 if is_halved else self.options.get("samples_per_pixel", 1)
        bits = math.prod(self.shape[1:]) * samples * self.options["bits_allocated"]
        length = min(element.length, self.path.stat().st_size - element.value_tell)
        held = int(8 * length // bits)
        if held < self.shape[0]:
            raise ValueError(
                f"it holds {length:,} of the {self.shape[0] * bits // 8:,} bytes of pixels "
                "that it claims"
            )
        return held
