"""Quantiles from sums, to three digits, for values of any size.

There are fewer than 32³ such numbers, so three histograms of 32 bins find one, each inside a bin
of the last.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedmore.protocol.messages import DESCRIBING_SUMS
from fedmore.totals.base import Array, Counts

BINS = 32
LARGEST = 9.99e8

_POSITIVE = np.array([float(f"{n}e{power}") for power in range(-11, 7) for n in range(100, 1000)])
_GRID = np.concatenate([-_POSITIVE[::-1], [0], _POSITIVE])
_BETWEEN = (_GRID[1:] + _GRID[:-1]) / 2


def places_of(values: Array) -> NDArray[np.intp]:
    return np.searchsorted(_BETWEEN, values)


@dataclass(frozen=True)
class Search:
    share: float
    """The least value is sought at or below which this share of the weight lies."""
    start: int = 0
    width: int = BINS**DESCRIBING_SUMS
    rank: int = 0
    """The weight up to that value, from `start`. It is 0 if there is none, or not yet known."""

    def histogram(self, places: NDArray[np.intp], weights: Counts) -> Counts:
        inside = (places >= self.start) & (places < self.start + self.width)
        bins = (places[inside] - self.start) // (self.width // BINS)
        return np.bincount(bins, weights[inside], BINS).astype(np.int64)

    def narrowed(self, histogram: Counts) -> Self:
        """By the sum of all sites' histograms."""
        below, width = np.r_[0, histogram.cumsum()], self.width // BINS
        rank = self.rank or int(np.ceil(self.share * below[-1] - 1e-6))
        index = int(np.clip(below.searchsorted(rank) - 1, 0, BINS - 1))
        return type(self)(self.share, self.start + index * width, width, rank - int(below[index]))

    @property
    def value(self) -> float | None:
        return float(_GRID[self.start]) if self.rank else None
