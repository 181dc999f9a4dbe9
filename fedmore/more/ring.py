"""MORE over the integers modulo 2^32, where it is exact.

The n words S m determine the ciphertext S diag(m) S^-1 and add as it does, so only they are kept.
Every lane carries real words, since covers would add no secrecy under a mask.
"""

import numpy as np
from numpy.typing import NDArray

from fedmore.more.key import SharedKey
from fedmore.more.matrices import Matrix, ring_pair


class RingCipher:
    """It works in place, on an array with a row for each lane."""

    def __init__(self, key: SharedKey, order: int) -> None:
        self._matrix, self._inverse = ring_pair(key, order)

    def encrypt(self, lanes: NDArray[np.uint32]) -> None:
        _multiply(self._matrix, lanes)

    def decrypt(self, lanes: NDArray[np.uint32]) -> None:
        _multiply(self._inverse, lanes)


def _multiply(matrix: Matrix, lanes: NDArray[np.uint32]) -> None:
    # NumPy's integer matmul is several times slower than whole lanes at a time.
    first, *others = lanes.copy()
    for target, row in zip(lanes, matrix, strict=True):
        np.multiply(first, np.uint32(row[0]), out=target)
        for lane, entry in zip(others, row[1:], strict=True):
            target += lane * np.uint32(entry)
