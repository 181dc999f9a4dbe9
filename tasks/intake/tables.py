"""CSV files and Excel workbooks, as people and spreadsheets save them."""

import csv
import io
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fedmore.errors import FedmoreError
from tasks.intake.names import column_name

TEXT_SUFFIXES = {".csv", ".tsv"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls"}
MAX_BYTES = 256 * 2**20

_SEPARATORS = ",;\t|"
_SUMMARIES = {"total", "totals", "grand_total", "sum", "mean", "average"}
_MAX_LINES_ABOVE_HEADER = 50

Lines = Iterable[tuple[int, list[str]]]


class NoHeaderError(FedmoreError):
    """The file may be a good table of something else."""


class StoredNumber(str):
    """A number that a workbook holds as one, so that its point is beyond doubt."""


@dataclass(frozen=True)
class Row:
    path: Path
    line: int
    cells: dict[str, str]

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"


@dataclass(frozen=True)
class Table:
    path: Path
    columns: list[str]
    rows: list[Row]
    separator: str
    """Empty for a workbook."""


def read_table(path: Path, required: Collection[str]) -> Table:
    """The rows under the first line that names every required column.

    Columns go by `column_name`, and cells come without the spaces around them. Empty rows and
    repeats of the header are passed over.
    """
    if path.stat().st_size > MAX_BYTES:
        raise FedmoreError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB.", "Split it.")
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    readings = list(_sheets(path) if is_workbook else _ways_to_split(path))
    found, closest = [], set[str]()
    for name, lines in readings:
        remaining = iter(lines)
        for _, cells in islice(remaining, _MAX_LINES_ABOVE_HEADER):
            header = [column_name(cell) for cell in cells]
            closest = max(closest, set(required) & set(header), key=len)
            if set(required) <= set(header):
                found.append((name, header, remaining))
                break
    if not found:
        lacking = [name for name in required if name not in closest]
        raise NoHeaderError(
            f"{path} has no header with the column{'s' * (len(lacking) > 1)} {', '.join(lacking)}.",
            f"Its header must name: {', '.join(required)}.",
        )
    if is_workbook and len(found) > 1:
        raise FedmoreError(
            f"{path} has such a table on the sheets {found[0][0]!r} and {found[1][0]!r}.",
            "Keep one, or save each as a file of its own.",
        )
    name, header, remaining = max(found, key=lambda reading: len(reading[1]))
    rows = _rows(path, header, remaining)
    return Table(path, list(filter(None, header)), rows, "" if is_workbook else name)


def _rows(path: Path, header: list[str], lines: Lines) -> list[Row]:
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise FedmoreError(f"{path} has two columns called '{repeated[0]}'.", "Rename one.")
    rows = []
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise FedmoreError(
                f"{path}, line {line} has more cells than the header.",
                "Put double quotes around a value that holds the separator.",
            )
        if any(cells) and not _repeats(header, cells):
            padded = zip(header, cells + [""] * len(header), strict=False)
            rows.append(Row(path, line, {name: cell for name, cell in padded if name}))
    # One row alone, at the foot: further up, or again and again, such a word is a value.
    firsts = [column_name(next(filter(None, row.cells.values()), "")).rstrip(":") for row in rows]
    for row, first in zip(rows[-3:], firsts[-3:], strict=True):
        if first in _SUMMARIES and firsts.count(first) == 1:
            raise FedmoreError(f"{row.place} sums up the other rows.", "Remove it.")
    return rows


def _repeats(header: list[str], cells: list[str]) -> bool:
    return all(name == column_name(cell) for name, cell in zip(header, cells, strict=False))


def _ways_to_split(path: Path) -> Iterator[tuple[str, Lines]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FedmoreError(f"{path} is not UTF-8 text.", "Save it as 'CSV UTF-8'.") from None
    return ((separator, _split(path, text, separator)) for separator in _SEPARATORS)


def _split(path: Path, text: str, separator: str) -> Lines:
    lines = io.StringIO(f"{text}\n").readlines()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells and cells[-1].endswith("\n") and reader.line_num == len(lines) > line:
                raise csv.Error("a cell runs on to the end of the file")
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise FedmoreError(
            f"{path}, line {line} cannot be read: {error}.", "Look for an unclosed quote."
        ) from None


def _sheets(path: Path) -> Iterator[tuple[str, Lines]]:
    import pandas as pd  # Here, since importing it takes longer than reading most CSV files.

    try:
        with warnings.catch_warnings(action="ignore"):
            sheets = pd.read_excel(path, None, header=None, dtype=object, keep_default_na=False)
    except Exception as error:
        raise FedmoreError(
            f"{path} cannot be read as a workbook: {str(error).rstrip('.')}.",
            "Save it again as .xlsx, without a password.",
        ) from None
    for name, sheet in sheets.items():
        yield str(name), enumerate(([_text(cell) for cell in row] for row in sheet.to_numpy()), 1)


def _text(cell: object) -> str:
    return StoredNumber(cell) if isinstance(cell, float) else str(cell).strip()
