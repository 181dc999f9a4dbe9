"""What a description is made from: a value in each column for each record. It stays at the site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
"""NaN where one is missing."""

MISSING = -1


@dataclass(frozen=True)
class Categorical:
    values: tuple[str, ...]
    codes: NDArray[np.signedinteger[Any]]
    """Each record's place among the values, their number for any other, or `MISSING`."""

    @classmethod
    def of(cls, values: tuple[str, ...], found: Sequence[str]) -> Self:
        places = {value: place for place, value in enumerate(values)} | {"": MISSING}
        return cls(values, np.array([places.get(value, len(values)) for value in found]))


@dataclass(frozen=True)
class Measurements:
    """The columns, their order and their values must follow from a job's settings alone."""

    columns: Mapping[str, Numbers | Categorical]
    outcomes: tuple[str, ...] = ()
    """The columns that are predicted. Each other's link is with the first."""
    positive: tuple[str, ...] = ()
    """The values of that which count as 1."""
    time: str = ""
    """If the outcome is an event, the column with its time."""
    curves_by: str = ""

    def as_number(self, name: str) -> Numbers:
        """Categories count as 1 if they are `positive`, or failing that, the last."""
        if not isinstance(column := self.columns[name], Categorical):
            return column
        is_positive = np.isin(column.values, self.positive or column.values[-1:])
        return np.asarray(np.r_[is_positive, np.nan, np.nan][column.codes])
