"""The sealed format, and the one thing that can be done with it without a key: adding.

    magic (7 bytes), version (1), word count (8), receipt count (4)
    each receipt: length (2), bytes
    the words, 4 bytes each

All numbers are little-endian. There is a receipt for each site in the sum.
"""

import hashlib
import io
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from fedmore.errors import DamagedError
from fedmore.protocol.limits import CHUNK_BYTES, MAX_RECEIPT_BYTES, MAX_SITES

FORMAT_VERSION = 2
WORD = np.dtype("<u4")

_MAGIC = b"FMSEAL\0"
_PREAMBLE = struct.Struct("<7sBQI")
_LENGTH = struct.Struct("<H")


@dataclass(frozen=True)
class Header:
    word_count: int
    receipts: tuple[bytes, ...]
    version: int = FORMAT_VERSION

    @classmethod
    def read(cls, stream: BinaryIO) -> Self:
        magic, version, word_count, receipts = _PREAMBLE.unpack(_take(stream, _PREAMBLE.size))
        if magic != _MAGIC:
            raise DamagedError("it does not start like sealed data")
        if not 1 <= version <= FORMAT_VERSION:
            raise DamagedError(
                f"it has format version {version}, and this fedmore reads version {FORMAT_VERSION}"
            )
        if not 1 <= receipts <= MAX_SITES:
            raise DamagedError(f"it claims {receipts} receipts")
        return cls(word_count, tuple(_take_receipt(stream) for _ in range(receipts)), version)

    def to_bytes(self) -> bytes:
        preamble = _PREAMBLE.pack(_MAGIC, self.version, self.word_count, len(self.receipts))
        return preamble + _join(self.receipts)

    @property
    def file_size(self) -> int:
        return len(self.to_bytes()) + self.word_count * WORD.itemsize


@dataclass(frozen=True)
class Sealed:
    """Masked words and their receipts. Nothing in it is trusted until a site has opened it."""

    receipts: tuple[bytes, ...]
    words: NDArray[np.uint32]
    version: int = FORMAT_VERSION

    @classmethod
    def from_bytes(cls, content: bytes | bytearray) -> Self:
        """The words are a view of `content`, not a copy."""
        count = _PREAMBLE.unpack(_take(io.BytesIO(content[: _PREAMBLE.size]), _PREAMBLE.size))[-1]
        header = Header.read(io.BytesIO(content[: largest_size(0, count)]))
        body = memoryview(content)[len(header.to_bytes()) :]
        if len(body) != header.word_count * WORD.itemsize:
            raise DamagedError("its length is not the one in its header")
        return cls(header.receipts, np.frombuffer(body, WORD), header.version)

    @property
    def header(self) -> Header:
        return Header(len(self.words), self.receipts, self.version)

    def chunks(self) -> Iterator[bytes]:
        yield self.header.to_bytes()
        step = CHUNK_BYTES // WORD.itemsize
        for start in range(0, len(self.words), step):
            yield self.words[start : start + step].tobytes()


def identity(receipts: Iterable[bytes]) -> str:
    """What an aggregate is called: the hash of its sorted receipts."""
    return hashlib.sha256(_join(sorted(receipts))).hexdigest()


def largest_size(word_count: int, receipt_count: int = MAX_SITES) -> int:
    """The most bytes that sealed data with this many words can take."""
    receipts = receipt_count * (_LENGTH.size + MAX_RECEIPT_BYTES)
    return _PREAMBLE.size + receipts + word_count * WORD.itemsize


def add_words(sources: Sequence[Path], receipts: Iterable[bytes], target: BinaryIO) -> Header:
    """Add files of words modulo 2^32, holding two chunks in memory however many there are."""
    size, *others = {source.stat().st_size for source in sources}
    if others:
        raise DamagedError("the updates differ in length")
    header = Header(size // WORD.itemsize, tuple(sorted(receipts)))
    target.write(header.to_bytes())
    with ExitStack() as stack:
        streams = [stack.enter_context(source.open("rb")) for source in sources]
        for start in range(0, size, CHUNK_BYTES):
            total = np.zeros(min(CHUNK_BYTES, size - start) // WORD.itemsize, WORD)
            for stream in streams:
                total += np.frombuffer(_take(stream, total.nbytes), WORD)
            target.write(total.data)
    return header


def _join(receipts: Iterable[bytes]) -> bytes:
    return b"".join(_LENGTH.pack(len(receipt)) + receipt for receipt in receipts)


def _take_receipt(stream: BinaryIO) -> bytes:
    (length,) = _LENGTH.unpack(_take(stream, _LENGTH.size))
    return _take(stream, length)


def _take(stream: BinaryIO, size: int) -> bytes:
    content = stream.read(size)
    if len(content) != size:
        raise DamagedError("it ends too soon")
    return content
