"""Numbers in a table, with decimal points or commas, and with or without grouped thousands."""

import math
import re
from collections.abc import Iterable
from functools import cached_property

from fedmore.errors import FedmoreError
from tasks.intake.names import is_missing
from tasks.intake.tables import Row, StoredNumber, Table

LARGEST = 1e11

_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?=\D?\d)(\d*|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)(\{mark}\d*)?([eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_TYPOGRAPHY = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '")


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark with which it makes sense."""
    if isinstance(cell, StoredNumber):
        return dict.fromkeys(".,", float(cell))
    text = cell.translate(_TYPOGRAPHY)
    return {
        mark: float(re.sub(rf"[^\deE+\-\{mark}]", "", text).replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(text)
    }


class Numbers:
    """A cell such as 1,234 is read as the rest of its column, or else of its table, shows."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def read(self, row: Row, column: str) -> float | None:
        """None for a missing value."""
        cell = row.cells[column]
        if is_missing(cell):
            return None
        if not (values := readings(cell)):
            raise FedmoreError(
                f"{row.place}: the {column} {cell!r:.60} is not a number.",
                "Write a number with no unit or sign such as <, or leave the cell empty.",
            )
        if len(set(values.values())) > 1:
            if len(marks := self._marks[column] or self._marks_of_table) != 1:
                raise FedmoreError(
                    f"{row.place}: the {column} {cell!r} could be "
                    f"{values['.']:g} or {values[',']:g}.",
                    "Save the table as .xlsx, or with decimal points and no thousands separators.",
                )
            values = {mark: values[mark] for mark in marks}
        value = next(iter(values.values()))
        if not (math.isfinite(value) and abs(value) <= LARGEST):
            raise FedmoreError(
                f"{row.place}: the {column} {cell!r:.60} is past the limit of {LARGEST:g}.",
                "Give it in a larger unit.",
            )
        return value

    @cached_property
    def _marks(self) -> dict[str, set[str]]:
        table = self._table
        return {name: _marks_in(row.cells[name] for row in table.rows) for name in table.columns}

    @cached_property
    def _marks_of_table(self) -> set[str]:
        shown = set[str]().union(*self._marks.values())
        has_commas = any("," in cell for row in self._table.rows for cell in row.cells.values())
        # A spreadsheet that writes decimal commas does not separate its cells by commas.
        return shown or ({"."} if self._table.separator == "," and not has_commas else set())


def _marks_in(cells: Iterable[str]) -> set[str]:
    return {next(iter(found)) for cell in set(cells) if len(found := readings(cell)) == 1}
