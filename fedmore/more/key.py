"""The federation's shared key, from which every other key is derived."""

import secrets
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Self

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

KEY_BYTES = 32

_ZEROS = bytes(2**18)
"""Enough for a block of the seal, which would otherwise clear new memory for each."""


class SharedKey:
    """32 random bytes that all sites hold and the coordinator never sees."""

    def __init__(self, secret: bytes) -> None:
        if len(secret) != KEY_BYTES:
            raise ValueError(f"A shared key has {KEY_BYTES} bytes, not {len(secret)}.")
        self.secret = secret

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(KEY_BYTES))

    def derive(self, label: str, *context: str | int, length: int = KEY_BYTES) -> bytes:
        """HKDF-SHA256. Each part is prefixed with its length, so no two uses share a key."""
        parts = (str(part).encode() for part in (f"fedmore/v1/{label}", *context))
        info = b"".join(len(part).to_bytes(4, "big") + part for part in parts)
        return HKDF(hashes.SHA256(), length, salt=None, info=info).derive(self.secret)

    @cached_property
    def fingerprint(self) -> str:
        """A public name for the key, so that sites can tell whether they hold the same one."""
        return self.derive("fingerprint", length=8).hex()


class Keystream:
    """AES-256-CTR output from counter zero. It does not depend on the sizes it is taken in."""

    def __init__(self, key: bytes) -> None:
        self._aes = Cipher(algorithms.AES256(key), modes.CTR(bytes(16))).encryptor()

    @classmethod
    def random(cls) -> Self:
        return cls(secrets.token_bytes(KEY_BYTES))

    def take(self, count: int, dtype: str) -> NDArray[np.integer]:
        """The next `count` integers of a little-endian type such as "<u4"."""
        values = np.empty(count, dtype)
        self.fill(values.view(np.uint8).data)
        return values

    def fill(self, target: memoryview) -> None:
        self._aes.update_into(_zeros(len(target)), target)


class Mask(Keystream):
    """The same stream, for up to 64 GiB, and twice as fast on a recent CPU.

    From counter two on it is GCM's, for which OpenSSL uses wider instructions. No tag is made.
    """

    def __init__(self, key: bytes) -> None:
        self._first = Keystream(key).take(32, "u1").tobytes()
        self._aes = Cipher(algorithms.AES256(key), modes.GCM(bytes(12))).encryptor()

    def fill(self, target: memoryview) -> None:
        if first := self._first[: len(target)]:
            target[: len(first)], self._first = first, self._first[len(first) :]
            target = target[len(first) :]
        self._aes.update_into(_zeros(len(target)), target)


def take_each(streams: Iterable[Keystream], count: int) -> Iterator[NDArray[np.uint32]]:
    """The next words of each stream in turn, in one array that is filled again each time."""
    words = np.empty(count, "<u4")
    target = words.view(np.uint8).data
    for stream in streams:
        stream.fill(target)
        yield words


def _zeros(size: int) -> bytes | memoryview:
    return memoryview(_ZEROS)[:size] if size <= len(_ZEROS) else bytes(size)
