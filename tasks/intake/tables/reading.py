"""Finding the table in a file: its header, and the rows under it that are data."""

import gzip
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow.compute as pc

from fedmore.errors import FedmoreError
from tasks.intake.names import column_name
from tasks.intake.tables.grid import MAX_BYTES, MAX_COLUMNS, Body, Grid, require_within_limit
from tasks.intake.tables.table import Cells, Indices, Row, Table
from tasks.intake.tables.text import ways_to_split
from tasks.intake.tables.workbook import read_sheets

TEXT_SUFFIXES = {".csv", ".tsv"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xls"}

_SUMMARIES = {"total", "totals", "grand_total", "sum", "mean", "average"}
_ROWS_AT_THE_FOOT = 3


class NoHeaderError(FedmoreError):
    """The file may be a good table of something else."""

    def __init__(self, path: Path, required: Collection[str], closest: Sequence[str]) -> None:
        self.closest = closest
        """The line that comes nearest to being the header."""
        self.lacking = [name for name in required if name not in closest]
        super().__init__(
            f"{path} has no header with the column{'s' * (len(self.lacking) > 1)} "
            f"{', '.join(self.lacking)}.",
            f"Its header must name: {', '.join(required)}.",
        )


def read_table(path: Path, required: Collection[str]) -> Table:
    """The rows under the first line that names every required column.

    Columns go by `column_name`, and cells come without the spaces around them. Empty rows and
    repeats of the header are passed over.
    """
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    grids: Sequence[Grid] = (read_sheets if is_workbook else ways_to_split)(path, _content(path))
    found, closest, wanted = [], list[str](), set(required)
    for grid in grids:
        for line, cells in grid.top():
            header = [column_name(cell) for cell in cells[: MAX_COLUMNS + 1]]
            closest = max(closest, header, key=lambda h: (len(wanted & set(h)), len(set(h))))
            if any(header) and wanted <= set(header):
                found.append((grid, line, header))
                break
    if not found:
        raise NoHeaderError(path, required, closest)
    if is_workbook and len(found) > 1:
        raise FedmoreError(
            f"{path} has such a table on the sheets {found[0][0].name!r} and {found[1][0].name!r}.",
            "Keep one, or save each as a file of its own.",
        )
    grid, line, header = max(found, key=lambda reading: len(reading[2]))
    if len(header) > MAX_COLUMNS:
        raise FedmoreError(f"{path} is past the limit of {MAX_COLUMNS:,} columns.", "Remove some.")
    table = _table(path, header, grid.below(line, header), "" if is_workbook else grid.name)
    for name in required:
        table[name]  # Two of that name raise.
    _refuse_summaries(table)
    return table


def _content(path: Path) -> bytes:
    """A path may lead into a zip archive, as into a folder."""
    archive = next((parent for parent in path.parents if parent.is_file()), None)
    if not archive:
        require_within_limit(path, path.stat().st_size, MAX_BYTES)
    try:
        with ExitStack() as stack:
            file: IO[bytes] | gzip.GzipFile
            if archive:
                members = stack.enter_context(zipfile.ZipFile(archive))
                file = stack.enter_context(members.open(path.relative_to(archive).as_posix()))
            else:
                file = stack.enter_context(path.open("rb"))
            if path.suffix.lower() == ".gz":
                file = gzip.GzipFile(fileobj=file)
            content = file.read(MAX_BYTES + 1 if archive or isinstance(file, gzip.GzipFile) else -1)
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError) as error:
        raise FedmoreError(
            f"{path} cannot be unpacked: {str(error).rstrip('.')}.",
            "Copy it again, or unpack it yourself.",
        ) from None
    require_within_limit(path, len(content), MAX_BYTES)
    return content


def _table(path: Path, header: list[str], body: Body, separator: str) -> Table:
    named = [
        (name, cells.respelled(pc.utf8_trim_whitespace(cells.values)))
        for name, cells in zip(header, body.columns, strict=True)
        if name
    ]
    rows = _data_rows(named)
    return Table(
        path,
        {name: cells.only(rows) for name, cells in named},
        body.lines[rows],
        separator,
        frozenset(name for name, count in Counter(header).items() if name and count > 1),
        dict(zip(header, body.stored or (), strict=False)),
    )


def _data_rows(columns: list[tuple[str, Cells]]) -> Indices:
    empty = headers = np.arange(len(columns[0][1].codes))
    # The column with the fewest different cells rules out the most rows for the least work.
    for name, cells in sorted(columns, key=lambda column: len(column[1].values)):
        if len(empty):
            empty = empty[cells.rows_with("")[empty]]
        codes = cells.codes[headers]
        alike = [c for c in np.unique(codes) if column_name(cells.values[c].as_py()) == name]
        headers = headers[np.isin(codes, alike)]
    return np.delete(np.arange(len(columns[0][1].codes)), np.concatenate([empty, headers]))


def _refuse_summaries(table: Table) -> None:
    """One row alone, at the foot: further up, or again and again, such a word is a value."""
    for index in range(len(table))[-_ROWS_AT_THE_FOOT:]:
        cells = next((cells for cells in table.cells.values() if cells[index]), None)
        is_summary = cells and column_name(cells[index]).rstrip(":") in _SUMMARIES
        if cells and is_summary and cells.rows_with(cells[index]).sum() == 1:
            raise FedmoreError(f"{Row(table, index).place} sums up the other rows.", "Remove it.")
