"""MORE over the integers modulo 2^32, where it is exact.

The n words S (m, r) determine the ciphertext S diag(m, r) S^-1 and add as it does, so only they
are kept. Arrays have a row for each value and a column for each lane, the message first.
"""

import numpy as np
from numpy.typing import NDArray

from fedmore.more.key import SharedKey
from fedmore.more.matrices import Matrix, ring_pair


class RingCipher:
    def __init__(self, key: SharedKey, order: int) -> None:
        self._matrix, self._inverse = ring_pair(key, order)

    def encrypt(self, lanes: NDArray[np.int32]) -> NDArray[np.uint32]:
        return _multiply(self._matrix, lanes.view(np.uint32))

    def decrypt(self, words: NDArray[np.uint32]) -> NDArray[np.int32]:
        return _multiply(self._inverse, words).view(np.int32)


def _multiply(matrix: Matrix, vectors: NDArray[np.uint32]) -> NDArray[np.uint32]:
    # NumPy's integer matmul is several times slower than whole columns at a time.
    columns = np.ascontiguousarray(vectors.T)
    product = np.empty_like(vectors)
    for index, row in enumerate(matrix):
        total = columns[0] * np.uint32(row[0])
        for column, entry in zip(columns[1:], row[1:], strict=True):
            total += column * np.uint32(entry)
        product[:, index] = total
    return product
