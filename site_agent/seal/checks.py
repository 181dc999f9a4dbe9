"""Check values: inner products, modulo 2^64, of signed words with vectors that key holders know."""

import hmac
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedmore.errors import SealError
from fedmore.more.key import Keystream, Mask, SharedKey
from site_agent.seal.receipt import Receipt

CHECKS = 2


class CheckValues:
    def __init__(self, key: SharedKey, *context: str | int) -> None:
        self._vectors = [Mask(key.derive("seal/check", *context, i)) for i in range(CHECKS)]
        self._sums = [0] * CHECKS

    def add(self, words: NDArray[np.int32]) -> None:
        signed = words.reshape(-1).astype(np.int64)
        for index, vector in enumerate(self._vectors):
            # On integers, einsum takes two thirds of the time of dot.
            self._sums[index] += int(np.einsum("i,i", signed, vector.take(len(signed), "<i8")))

    def mask(self, sign: int, stream: Keystream) -> None:
        for index, value in enumerate(stream.take(CHECKS, "<u8").tolist()):
            self._sums[index] += sign * value

    def in_hex(self) -> tuple[str, ...]:
        return _in_hex(self._sums)

    def require_stated(self, receipts: Sequence[Receipt]) -> None:
        stated = [sum(int(r.checks[index], 16) for r in receipts) for index in range(CHECKS)]
        if not hmac.compare_digest("".join(self.in_hex()), "".join(_in_hex(stated))):
            raise SealError("its words are not the sum that its receipts describe")


def _in_hex(sums: list[int]) -> tuple[str, ...]:
    return tuple(f"{value % 2**64:016x}" for value in sums)
