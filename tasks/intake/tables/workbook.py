"""Excel workbooks. A merged cell stands in each place that it covers, as a reader sees it."""

import io
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, iterparse

import numpy as np
import pyarrow as pa

from fedmore.errors import FedmoreError
from tasks.intake.tables.grid import MAX_BYTES, MAX_LINES_ABOVE_HEADER, Body, require_within_limit
from tasks.intake.tables.table import Cells

MAX_CELLS = 20_000_000

_UNPACKED_BYTES = 4 * MAX_BYTES


@dataclass
class Sheet:
    path: Path
    name: str
    rows: dict[int, list[Any]] = field(default_factory=dict)
    """By line, from 1. Empty ones are left out."""
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)
    """The first column and line, and the last, from 1."""
    uncalculated: str = ""
    """A cell with a formula and no result."""

    def top(self) -> Iterator[tuple[int, list[str]]]:
        for line in range(1, MAX_LINES_ABOVE_HEADER + 1):
            yield line, list(map(_text, self.rows.get(line, ())))

    def below(self, line: int, header: list[str]) -> Body:
        if self.uncalculated:
            raise FedmoreError(
                f"{self.path} has a formula with no result, in the cell {self.uncalculated}.",
                "Open it in a spreadsheet program and save it, to work out its formulas.",
            )
        # What lies beside the table has no name, and cannot shift a value as it would in CSV.
        width = len(header)
        _require_few_cells(self.path, width * len(self.rows))
        rows = {n: (row + [None] * width)[:width] for n, row in self.rows.items() if n > line}
        lines = np.array(list(rows), np.int64)
        for left, first, right, last in self.merged:
            # A note or a heading across the columns is no value of each.
            if first in rows and left == right <= width:
                for number in lines[slice(*lines.searchsorted([first, last + 1]))].tolist():
                    rows[number][left - 1] = rows[first][left - 1]
        columns = [[row[index] for row in rows.values()] for index in range(width)]
        return Body(
            [Cells.of(pa.array(map(_text, column), pa.string())) for column in columns],
            lines,
            [frozenset(str(v) for v in column if isinstance(v, float)) for column in columns],
        )


def read_sheets(path: Path, content: bytes) -> list[Sheet]:
    try:
        with warnings.catch_warnings(action="ignore"):
            read = _xlsx if zipfile.is_zipfile(io.BytesIO(content)) else _xls
            return list(read(path, content))
    except FedmoreError:
        raise
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise FedmoreError(
            f"{path} cannot be read as a workbook: {cause}.",
            "Save it again as .xlsx, without a password.",
        ) from None


def _xlsx(path: Path, content: bytes) -> Iterator[Sheet]:
    import openpyxl  # Here, since importing it takes longer than reading most CSV files.
    from openpyxl.utils import range_boundaries

    unpacked = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist())
    require_within_limit(path, unpacked, _UNPACKED_BYTES)
    book: Any = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    for source in book.worksheets:
        sheet, cells = Sheet(path, source.title), 0
        source.reset_dimensions()  # Or one far cell makes every row as wide.
        for line, row in enumerate(source.iter_rows(values_only=True), 1):
            if row:
                _require_few_cells(path, cells := cells + len(row))
                sheet.rows[line] = list(row)
        # When it streams a sheet, openpyxl passes over merges, and gives None for such a formula.
        for _, element in iterparse(source._get_source()):
            match element.tag.rpartition("}")[2]:
                case "mergeCell":
                    bounds: Any = range_boundaries(element.attrib["ref"])
                    sheet.merged.append(bounds)
                case "row":
                    sheet.uncalculated = sheet.uncalculated or _uncalculated(element)
                    element.clear()
        yield sheet


def _uncalculated(row: Element) -> str:
    # A formula whose result is empty text has the type str.
    formulas = (cell for cell in row.iterfind("{*}c/{*}f/..") if cell.get("t") != "str")
    return next((cell.get("r", "?") for cell in formulas if not cell.findtext("{*}v")), "")


def _xls(path: Path, content: bytes) -> Iterator[Sheet]:
    import xlrd

    def value(cell: Any) -> Any:
        match cell.ctype:
            case xlrd.XL_CELL_ERROR:
                return xlrd.error_text_from_code[cell.value]
            case xlrd.XL_CELL_DATE:
                return xlrd.xldate_as_datetime(cell.value, book.datemode)
            case xlrd.XL_CELL_BOOLEAN:
                return bool(cell.value)
        return cell.value

    options = {"formatting_info": True, "ragged_rows": True, "logfile": io.StringIO()}
    book = xlrd.open_workbook(file_contents=content, **options)
    for source in book.sheets():
        rows = {line: list(map(value, row)) for line, row in enumerate(source.get_rows(), 1)}
        merged = [(left + 1, top + 1, right, end) for top, end, left, right in source.merged_cells]
        yield Sheet(path, source.name, rows, merged)


def _require_few_cells(path: Path, cells: int) -> None:
    if cells > MAX_CELLS:
        raise FedmoreError(
            f"{path} has a sheet past the limit of {MAX_CELLS:,} cells.",
            "Clear any cells far from the table, or save it as CSV.",
        )


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)
