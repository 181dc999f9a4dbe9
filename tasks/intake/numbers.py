"""Numbers in a table, with decimal points or commas, and with or without grouped thousands."""

from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fedmore.errors import FedmoreError
from tasks.intake.tables.table import Mask, Row, Table, as_mask

LARGEST = 1e11

Readings = dict[str, NDArray[np.float64]]
"""Some cells' values under each decimal mark; NaN for a cell that makes no sense with it."""

_SPELLINGS = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{other} ']\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)"
    r"([eE][+-]?\d+)?$"
    for mark, other in (".,", ",.")
}
_TYPOGRAPHY = {"\u2212": "-", "\u00a0": " ", "\u202f": " ", "\u2019": "'"}
_TYPOGRAPHY |= {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789.,+-"}  # Full width.
_FIRST_CELLS = 64


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark with which it makes sense."""
    found = _readings(pa.array([cell]))
    return {mark: float(values[0]) for mark, values in found.items() if not np.isnan(values[0])}


@lru_cache(maxsize=1024)
def number_in(code: str) -> float:
    """Of a setting, which has a decimal point. NaN if it is text."""
    return readings(code).get(".", np.nan)


class Numbers:
    """A cell such as 1,234 is read as the rest of its column, or else of its table, shows."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._read: dict[str, NDArray[np.float64]] = {}

    def of(self, column: str) -> tuple[NDArray[np.float64], Mask]:
        """For each different cell of a column: its number or NaN, and if its mark is in doubt."""
        found = self._readings(column)
        point, comma = found["."], found[","]
        values = np.where(np.isnan(point), comma, point)
        doubtful = (point != comma) & ~np.isnan(point) & ~np.isnan(comma)
        if doubtful.any():
            is_settled = len(marks := _marks_in(found) or self._marks_of_table) == 1
            values[doubtful] = found[min(marks)][doubtful] if is_settled else np.nan
            doubtful &= not is_settled
        return values, doubtful

    def read(self, row: Row, column: str) -> float | None:
        """None for a missing value."""
        if column not in self._read:
            self._read[column] = self.of(column)[0]
        cells = self._table[column]
        if cells.is_missing[code := cells.codes[row.index]]:
            return None
        if not abs(value := float(self._read[column][code])) <= LARGEST:
            raise FedmoreError(self.problem(row, column))
        return value

    def problem(self, row: Row, column: str) -> str:
        """Why a cell gives no number, with the remedy."""
        cell = self._table[column][row.index]
        start, values = f"{row.place}: the {column} {cell!r:.60}", readings(cell)
        if not values:
            remedy = "Write a number with no unit or sign such as <, or leave the cell empty."
            return f"{start} is not a number. {remedy}"
        if min(map(abs, values.values())) > LARGEST or len(set(values.values())) == 1:
            return f"{start} is past the limit of {LARGEST:g}. Give it in a larger unit."
        return (
            f"{start} could be {values['.']:g} or {values[',']:g}. "
            "Save the table as .xlsx, or with decimal points and no thousands separators."
        )

    def _readings(self, column: str) -> Readings:
        cells = self._table.cells[column]
        if stored := self._table.stored.get(column):
            found, is_stored = (
                _readings(cells.values),
                as_mask(pc.is_in(cells.values, pa.array(stored))),
            )
            return found | {",": np.where(is_stored, found["."], found[","])}
        present = pc.if_else(cells.is_missing, None, cells.values)
        return _plain_readings(present) or _readings(present)

    @cached_property
    def _marks_of_table(self) -> set[str]:
        table = self._table
        shown = set[str]().union(*(_marks_in(self._readings(name)) for name in table.columns))
        has_commas = any(_holds(cells.values, ",") for cells in table.cells.values())
        # A spreadsheet that writes decimal commas does not separate its cells by commas.
        return shown or ({"."} if table.separator == "," and not has_commas else set())


def _readings(cells: pa.Array) -> Readings:
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:
        for typographic, plain in _TYPOGRAPHY.items():
            cells = pc.replace_substring(cells, typographic, plain)
    found = {}
    for mark, spelling in _SPELLINGS.items():
        fitting = pc.if_else(pc.match_substring_regex(cells, spelling), cells, None)
        for grouping in " '" + ".,".replace(mark, ""):
            fitting = pc.replace_substring(fitting, grouping, "")
        found[mark] = _floats(pc.replace_substring(fitting, ",", "."))
    return found


def _plain_readings(cells: pa.Array) -> Readings | None:
    """Most columns have one mark, which their first cells show. The rest need no patterns."""
    marks = {mark for mark in ".," if _holds(cells, mark)}
    if len(marks) > 1 or (marks and marks != _marks_in(_readings(cells[:_FIRST_CELLS]))):
        return None
    with suppress(pa.ArrowInvalid):
        values = _floats(pc.replace_substring(cells, ",", ".") if "," in marks else cells)
        if np.isfinite(values).sum() == len(cells) - cells.null_count:
            return {
                mark: values if mark in marks or not marks else values * np.nan for mark in ".,"
            }
    return None


def _floats(cells: pa.Array) -> Any:
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)


def _holds(cells: pa.Array, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())


def _marks_in(found: Readings) -> set[str]:
    point, comma = (~np.isnan(found[mark]) for mark in ".,")
    return {mark for mark, alone in ((".", point & ~comma), (",", comma & ~point)) if alone.any()}
