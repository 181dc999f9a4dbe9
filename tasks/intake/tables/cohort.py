"""Tables taken together, with each column's values in one spelling."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tasks.intake.names import category_name, is_missing
from tasks.intake.numbers import Numbers, number_in
from tasks.intake.tables.table import Cells, Indices, Mask, Row, Table

Hashes = NDArray[np.uint64]
Floats = NDArray[np.float64]

_MANY_NUMBERS = 10


@dataclass(frozen=True)
class Declared:
    """What someone who knows a column says of its cells, which go by `category_name`."""

    missing: tuple[str, ...] = ()
    measured: Mapping[str, float] = field(default_factory=dict)
    """Cells that are measurements although they do not look it, with their values."""


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    numbers: Floats
    """The different numbers, in rising order."""
    texts: list[str]
    """The different cells that are no numbers."""
    codes: Indices
    """For each row: 0 if it is missing, or else its place among the numbers and then the texts."""
    doubtful: int = 0
    """How many of the rows with text have a number whose decimal mark is in doubt."""

    @cached_property
    def counts(self) -> Indices:
        """Of the rows, by code."""
        return np.bincount(self.codes, minlength=self.distinct + 1).astype(np.int32)

    @property
    def distinct(self) -> int:
        return len(self.numbers) + len(self.texts)

    @property
    def filled(self) -> int:
        return len(self.codes) - int(self.counts[0])

    @property
    def number_counts(self) -> Indices:
        return self.counts[1 : len(self.numbers) + 1]

    @property
    def is_numeric(self) -> bool:
        # Most cells of a laboratory's column may be one bound, or "not done".
        has_many = len(self.numbers) >= max(_MANY_NUMBERS, 2 * len(self.texts))
        return has_many or int(self.number_counts.sum()) + self.doubtful >= self.filled / 2

    @cached_property
    def is_whole(self) -> bool:
        return not self.texts and bool((self.numbers == np.rint(self.numbers)).all())

    @cached_property
    def chance(self) -> float:
        """That two rows with a value have the same."""
        return float(np.square(self.counts[1:] / self.filled).sum()) if self.filled else 1.0

    @property
    def has_text(self) -> Mask:
        return self.codes > len(self.numbers)

    def values(self) -> Floats:
        """For each row; NaN where it has no number."""
        return np.concatenate([[np.nan], self.numbers, np.full(len(self.texts), np.nan)])[
            self.codes
        ]

    def hashes(self) -> Hashes:
        """For each row; 0 where it is missing. They add up to one for several columns."""
        texts = np.array([_hash(text.removesuffix(".")) for text in self.texts], np.uint64)
        bits = np.concatenate([self.numbers.view(np.uint64), texts]) ^ np.uint64(_hash(self.name))
        # SplitMix64's finaliser (Steele, Lea and Flood 2014).
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        return np.insert(bits, 0, 0).take(self.codes)

    def only(self, rows: Indices | Mask) -> Self:
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=self.distinct + 1) > 0
        used[0] = True
        numbers, texts = np.split(used[1:], [len(self.numbers)])
        return type(self)(
            self.name,
            self.numbers[numbers],
            [text for text, is_used in zip(self.texts, texts, strict=True) if is_used],
            (used.cumsum(dtype=np.int32) - 1)[codes],
            self.doubtful,
        )

    def declaring(self, declared: Declared) -> Self:
        """With its codes for missing gone, and a number for each text that was given one."""
        gone = np.isin(self.numbers, [number_in(code) for code in declared.missing])
        texts = [t for t in self.texts if t not in declared.missing and t not in declared.measured]
        if not gone.any() and len(texts) == len(self.texts):
            return self
        given = [declared.measured.get(text, np.nan) for text in self.texts]
        numbers, codes = _numbered(np.concatenate([np.where(gone, np.nan, self.numbers), given]))
        places = {text: place for place, text in enumerate(texts, len(numbers) + 1)}
        codes[len(self.numbers) :] += np.array([places.get(t, 0) for t in self.texts], np.int32)
        return type(self)(
            self.name, numbers, texts, np.insert(codes, 0, 0)[self.codes], self.doubtful
        )


class Cohort:
    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables = tables
        self.starts = np.cumsum([0, *map(len, tables)])
        self._numbers = [Numbers(table) for table in tables]
        self._columns: dict[str, Column] = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def names(self) -> list[str]:
        """Of the columns that each table has once, in alphabetical order."""
        return sorted(set.intersection(*(set(t.columns) - t.repeated for t in self.tables)))

    def row(self, index: int) -> Row:
        number = int(self.starts.searchsorted(index, "right")) - 1
        return Row(self.tables[number], int(index - self.starts[number]))

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = self._read(name)
        return self._columns[name]

    def categories(self, name: str, missing: Collection[str] = ()) -> tuple[list[str], Indices]:
        """A column's values by `category_name`, with "" first for missing, and each row's."""
        each = [
            ["" if is_missing(text) else category_name(text) for text in table[name].texts]
            for table in self.tables
        ]
        found = {""}.union(*each) - set(missing)
        slips = {text: text[:-1] for text in found if text.endswith(".") and text[:-1] in found}
        values = sorted(found - slips.keys())
        places = {text: place for place, text in enumerate(values)}
        places |= {slip: places.get(text, 0) for slip, text in slips.items()}
        codes = [
            np.array([places.get(text, 0) for text in texts], int)[table[name].codes]
            for texts, table in zip(each, self.tables, strict=True)
        ]
        return values, np.concatenate(codes)

    def row_hashes(self, columns: Iterable[Column]) -> Hashes:
        """Of what each row holds, whatever the columns' order and spelling."""
        return sum((column.hashes() for column in columns), np.zeros(len(self), np.uint64))

    def why_no_number(self, name: str, index: int) -> str:
        row = self.row(index)
        return self._numbers[self.tables.index(row.table)].problem(row, name)

    def _read(self, name: str) -> Column:
        numbers, texts, doubtful = [], [], 0
        for table, reader in zip(self.tables, self._numbers, strict=True):
            values, is_doubtful = reader.of(name)
            doubtful += int(is_doubtful[table[name].codes].sum()) if is_doubtful.any() else 0
            numbers.append(values)
            texts.append(_texts(table[name], values))
        different, inverse = _numbered(np.concatenate(numbers))
        words = sorted({text for own in texts for text in own.values()})
        places = {text: place for place, text in enumerate(words, len(different) + 1)}
        parts = np.split(inverse, np.cumsum(list(map(len, numbers)))[:-1])
        for part, own in zip(parts, texts, strict=True):
            part[list(own)] = [places[text] for text in own.values()]
        kind = np.int16 if len(different) + len(words) < 2**15 else np.int32
        codes = [
            part.take(table[name].codes) for part, table in zip(parts, self.tables, strict=True)
        ]
        return Column(
            name, different, words, np.concatenate(codes, dtype=kind, casting="unsafe"), doubtful
        )


def _numbered(values: Floats) -> tuple[Floats, Indices]:
    """The different numbers, and each value's place among them from 1; 0 for NaN."""
    different, inverse = np.unique(values + 0.0, return_inverse=True)  # Minus zero becomes zero.
    different = different[~np.isnan(different)]
    return different, np.where(inverse < len(different), inverse + 1, 0).astype(np.int32)


def _texts(cells: Cells, numbers: Floats) -> dict[int, str]:
    """By their places, the values that are neither numbers nor missing."""
    others = np.flatnonzero(np.isnan(numbers) & ~cells.is_missing)
    names = map(category_name, cells.values.take(others).to_pylist())
    return dict(zip(others.tolist(), names, strict=True))


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
