"""Signs that several rows are one patient's, in a table that does not say so.

Each compares how often rows agree with how often they would by chance.
"""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tasks.intake.tables.cohort import Column, Floats
from tasks.intake.tables.kinds import (
    MOST_CODES,
    ROWS_A_PATIENT,
    is_date,
    is_long,
    is_named_as_identifier,
    is_serial,
)
from tasks.intake.tables.table import Indices, Mask

_FEWEST_PAIRS = 10
_MOST_PAIRS = 300
_FEWEST_UNNAMED_VALUES = 20
_UNEVEN = 3
"""Patients have fairly even numbers of rows, and diagnoses have not."""
_SEARCHES = 24
_SHARE_ALIKE = 0.02
_PAIRS_BY_CHANCE = 5
"""Rounded measurements that go together make a few pairs alike in any table."""
_MARGIN = 5.0
"""In nats, beyond what would single out one pair among all."""


class Repeats:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = [column for column in columns if column.distinct > 1]

    def identifier(self) -> Column | None:
        """The column most like an identifier that rows share."""
        found = [column for column in self._columns if self._is_shared_identifier(column)]
        return max(found, key=_rank, default=None)

    def alike_rows(self) -> tuple[int, int] | None:
        """Two rows that share most of what they hold, if more than a few rows do."""
        if len(self._columns) < 2:
            return None
        rows = len(self._columns[0].codes)
        information = np.array([-np.log(c.chance) * c.filled / rows for c in self._columns])
        needed = max(2 * np.log(rows) + _MARGIN, information.sum() / 2)
        random = np.random.default_rng(0)
        for _ in range(_SEARCHES if information.sum() > needed else 0):
            # Rows that agree in enough columns to make it rare are compared in all.
            order = random.permutation(len(information))
            chosen = order[: information[order].cumsum().searchsorted(np.log(rows) + 1) + 1]
            keys = np.sum([self._columns[index].hashes() for index in chosen], axis=0)
            ranked = keys.argsort()
            same = np.flatnonzero(keys[ranked[1:]] == keys[ranked[:-1]])
            tried = random.permutation(same)[:_MOST_PAIRS]
            first, second = ranked[tried], ranked[tried + 1]
            agree, _ = self._agreement(first, second)
            alike = -np.log(self._chances) @ agree >= needed
            is_many = alike.sum() > np.clip(rows / 10, 2, _PAIRS_BY_CHANCE)
            if is_many and alike.mean() * len(same) > _SHARE_ALIKE * rows:
                return int(first[alike][0]), int(second[alike][0])
        return None

    def go_together(self, first: Indices, second: Indices) -> Mask:
        """For each column, whether these pairs of rows all but always agree in it."""
        kappa, pairs = self._kappa(first, second)
        # As unlikely by chance as one in a million, since many columns are tried.
        return np.asarray((kappa > 0.9) & (pairs * -np.log(self._chances) > 14))

    def _is_shared_identifier(self, column: Column) -> bool:
        counts, distinct = column.counts[1:], column.distinct
        if distinct <= MOST_CODES or (column.is_numeric and not column.is_whole):
            return False
        if not (shared := int((counts > 1).sum())) or is_date(column):
            return False
        has_few_rows = column.filled <= ROWS_A_PATIENT * distinct
        if has_few_rows and is_named_as_identifier(column.name):
            return True
        if distinct < _FEWEST_UNNAMED_VALUES or shared < _FEWEST_PAIRS:
            return False
        if column.chance * distinct > _UNEVEN or (column.is_numeric and not is_serial(column)):
            return False
        return (has_few_rows and _is_formed_as_identifier(column)) or self._groups_rows(column)

    def _groups_rows(self, column: Column) -> bool:
        """Whether rows that share a value lie together, or share something else, such as sex."""
        rows = np.arange(len(column.codes))
        first, last = np.zeros((2, column.distinct + 1), int)
        first[column.codes[::-1]], last[column.codes] = rows[::-1], rows
        shared = np.flatnonzero(column.counts[1:] > 1) + 1
        if np.mean(last[shared] - first[shared] < column.counts[shared]) > 0.9:
            return True
        shared = shared[:: len(shared) // _MOST_PAIRS + 1]
        constant = self.go_together(first[shared], last[shared])
        constant[self._columns.index(column)] = False
        if not constant.any():
            return False
        # What follows from a measurement, as a band of age does, also agrees for the next value.
        return bool(
            (constant & (self._kappa(first[shared[1:]], first[shared[:-1]])[0] < 0.5)).any()
        )

    def _kappa(self, first: Indices, second: Indices) -> tuple[Floats, Indices]:
        """Cohen's, for each column, with the number of pairs in which both rows have a value."""
        agree, filled = self._agreement(first, second)
        pairs = filled.sum(1)
        return (agree.sum(1) / pairs.clip(1) - self._chances) / (1 - self._chances), pairs

    def _agreement(self, first: Indices, second: Indices) -> tuple[Mask, Mask]:
        one, other = (np.stack([c.codes[rows] for c in self._columns]) for rows in (first, second))
        return (one == other) & (one > 0), (one > 0) & (other > 0)

    @cached_property
    def _chances(self) -> Floats:
        return np.array([column.chance for column in self._columns])


def _rank(column: Column) -> tuple[int, int]:
    """A patient's stays repeat less than the patient does, and a ward far more."""
    return column.filled <= 5 * column.distinct, -column.distinct


def _is_formed_as_identifier(column: Column) -> bool:
    if column.is_numeric:
        # So thinly spread, measurements would hardly ever meet.
        spread = np.subtract(*np.percentile(column.numbers, [75, 25]))
        return is_long(column) and spread > 100 * column.filled
    texts = column.texts[:: len(column.texts) // _MOST_PAIRS + 1]
    return all(re.fullmatch(r"\S*\d{3}\S*|[\da-f-]{16,}|\d[\d ]{7,}", text) for text in texts)
