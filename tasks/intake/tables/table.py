"""A table's text. Each column holds its different cells once, so that each is looked at once."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedmore.errors import FedmoreError
from tasks.intake.names import MISSING

Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

_MISSING_IN_ANY_CASE = pa.array(
    ["".join(letters) for word in MISSING for letters in product(*({c, c.upper()} for c in word))]
)


def as_mask(booleans: pa.Array) -> Mask:
    return np.array(booleans.to_numpy(zero_copy_only=False), bool)


@dataclass(frozen=True, eq=False)
class Cells:
    values: pa.Array
    codes: Indices
    """For each row, which of the values it has."""

    @classmethod
    def of(cls, text: pa.Array | pa.ChunkedArray) -> Self:
        whole = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
        encoded = whole.dictionary_encode()
        return cls(encoded.dictionary, encoded.indices.to_numpy())

    def respelled(self, values: pa.Array) -> Self:
        if values.equals(self.values):
            return self
        merged = self.of(values)
        return type(self)(merged.values, merged.codes[self.codes])

    def only(self, rows: Indices) -> Self:
        """The rows are in rising order."""
        # Most often just the empty rows at the end go, and that needs no copy.
        is_start = len(rows) and rows[-1] == len(rows) - 1
        codes = self.codes[: len(rows)] if is_start else self.codes[rows]
        used = np.zeros(len(self.values), bool)
        used[codes] = True
        if used.all():
            return type(self)(self.values, codes)
        return type(self)(self.values.filter(used), (used.cumsum(dtype=np.int32) - 1)[codes])

    def rows_with(self, text: str) -> Mask:
        return np.asarray(self.codes == self.values.index(text).as_py())

    @cached_property
    def texts(self) -> list[str]:
        return list(self.values.to_pylist())

    @cached_property
    def is_missing(self) -> Mask:
        """For each of the values."""
        return as_mask(pc.is_in(self.values, _MISSING_IN_ANY_CASE))

    def __getitem__(self, row: int) -> str:
        return str(self.values[self.codes[row]].as_py())


@dataclass(frozen=True, eq=False)
class Table:
    path: Path
    cells: Mapping[str, Cells]
    lines: Indices
    """Where each row starts in the file."""
    separator: str
    """Empty for a workbook."""
    repeated: frozenset[str] = frozenset()
    """Names that several columns have. Only a use of one is an error."""
    stored: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By column, the numbers that a workbook holds as such, so that their point is beyond doubt."""

    @property
    def columns(self) -> list[str]:
        return list(self.cells)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> Cells:
        if name in self.repeated:
            raise FedmoreError(f"{self.path} has two columns called '{name}'.", "Rename one.")
        return self.cells[name]

    @property
    def rows(self) -> list["Row"]:
        return [Row(self, index) for index in range(len(self))]


@dataclass(frozen=True)
class Row:
    table: Table
    index: int

    @property
    def path(self) -> Path:
        return self.table.path

    @property
    def line(self) -> int:
        return int(self.table.lines[self.index])

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"

    @property
    def cells(self) -> Mapping[str, str]:
        return _CellsOf(self)


class _CellsOf(Mapping[str, str]):
    def __init__(self, row: Row) -> None:
        self._row = row

    def __getitem__(self, name: str) -> str:
        cells = self._row.table[name]
        return cells.texts[int(cells.codes[self._row.index])]

    def __contains__(self, name: object) -> bool:
        return name in self._row.table.cells

    def __iter__(self) -> Iterator[str]:
        return iter(self._row.table.cells)

    def __len__(self) -> int:
        return len(self._row.table.cells)
