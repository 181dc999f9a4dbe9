"""Secret matrices, drawn in exact arithmetic so that every platform finds the same ones."""

import itertools
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from fedmore.more.key import SharedKey

Matrix = list[list[int]]
ORDERS = range(1, 5)

_MAX_CONDITION_PER_ORDER = 2
"""Bounds |S| |S^-1| / n in the Frobenius norm, which is 1 for an orthogonal matrix."""


def real_pair(key: SharedKey, order: int) -> tuple[Matrix, list[list[Fraction]]]:
    """A well-conditioned S and its inverse."""
    for matrix in _candidates(key, "more/real", order, "<i2"):
        det, adjugate = _determinant(matrix), _adjugate(matrix)
        limit = (_MAX_CONDITION_PER_ORDER * order * det) ** 2
        if det and _squared_norm(matrix) * _squared_norm(adjugate) <= limit:
            break
    return matrix, [[Fraction(entry, det) for entry in row] for row in adjugate]


def ring_pair(key: SharedKey, order: int) -> tuple[Matrix, Matrix]:
    """An S with an odd determinant, and its inverse modulo 2^32."""
    matrix = next(m for m in _candidates(key, "more/ring", order, "<u4") if _determinant(m) % 2)
    factor = pow(_determinant(matrix), -1, 2**32)
    return matrix, [[entry * factor % 2**32 for entry in row] for row in _adjugate(matrix)]


def _candidates(key: SharedKey, label: str, order: int, dtype: str) -> Iterator[Matrix]:
    if order not in ORDERS:
        raise ValueError(f"The order of MORE is from 1 to 4, not {order}.")
    for attempt in itertools.count():
        drawn = key.derive(label, order, attempt, length=order**2 * np.dtype(dtype).itemsize)
        yield np.frombuffer(drawn, dtype).reshape(order, order).tolist()


def _cofactor(matrix: Matrix, row: int, column: int) -> int:
    minor = [line[:column] + line[column + 1 :] for line in matrix[:row] + matrix[row + 1 :]]
    return -_determinant(minor) if (row + column) % 2 else _determinant(minor)


def _determinant(matrix: Matrix) -> int:
    if not matrix:
        return 1
    return sum(entry * _cofactor(matrix, 0, column) for column, entry in enumerate(matrix[0]))


def _adjugate(matrix: Matrix) -> Matrix:
    indices = range(len(matrix))
    return [[_cofactor(matrix, column, row) for column in indices] for row in indices]


def _squared_norm(matrix: Matrix) -> int:
    return sum(entry**2 for row in matrix for entry in row)
