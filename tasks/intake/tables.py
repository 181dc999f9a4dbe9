"""CSV files as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from fedmore.errors import FedmoreError

_SEPARATORS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 50


@dataclass(frozen=True)
class Row:
    place: str
    """The file and line, for messages."""
    cells: dict[str, str]


def read_table(path: Path, required: Collection[str]) -> list[Row]:
    """The rows under the first line that names every required column.

    Column names come back in lower case with underscores for spaces, and cells without the spaces
    around them. Empty rows and repeats of the header are passed over.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FedmoreError(f"{path} is not UTF-8 text.", "Save it as 'CSV UTF-8'.") from None
    lines = io.StringIO(text).readlines()
    start, separator = _find_header(path, lines, required)
    numbered = _parse(path, lines, start, separator)
    header = [_column_name(cell) for cell in next(numbered)[1]]
    if repeated := sorted({name for name in header if name and header.count(name) > 1}):
        raise FedmoreError(f"{path} has two columns called '{repeated[0]}'.", "Rename one.")
    rows = []
    for place, cells in numbered:
        if any(cells[len(header) :]):
            raise FedmoreError(
                f"{place} has more cells than the header.",
                f"Put double quotes around a value that holds {separator!r}.",
            )
        if any(cells) and [_column_name(cell) for cell in cells] != header:
            rows.append(Row(place, dict(zip(header, cells + [""] * len(header), strict=False))))
    return rows


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", "_", cell.strip().strip('"').casefold())


def _find_header(path: Path, lines: list[str], required: Collection[str]) -> tuple[int, str]:
    for index, line in enumerate(lines[:_MAX_LINES_ABOVE_HEADER]):
        for separator in _SEPARATORS:
            if set(required) <= {_column_name(cell) for cell in line.split(separator)}:
                return index, separator
    raise FedmoreError(
        f"{path} has no header with the columns {' and '.join(required)}.",
        f"Start the table with a line such as: {','.join(required)}",
    )


def _parse(
    path: Path, lines: list[str], start: int, separator: str
) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    line = start + 1
    try:
        for cells in reader:
            yield f"{path}, line {line}", [cell.strip() for cell in cells]
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise FedmoreError(
            f"{path}, line {line} cannot be read: {error}.", "Look for an unclosed quote."
        ) from None
