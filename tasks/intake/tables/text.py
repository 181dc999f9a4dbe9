"""Separated text. A row that is not whole is refused, since its values may have shifted."""

import codecs
import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fedmore.errors import FedmoreError
from tasks.intake.tables.grid import MAX_LINES_ABOVE_HEADER, Body
from tasks.intake.tables.table import Cells, Indices, as_mask

_SEPARATORS = ",;\t|"
_TOP_BYTES = 2**21
_BLOCK_BYTES = 2**22


def ways_to_split(path: Path, content: bytes) -> list["SeparatedText"]:
    try:
        if not content.isascii():
            content.decode()
    except UnicodeDecodeError:
        raise FedmoreError(f"{path} is not UTF-8 text.", "Save it as 'CSV UTF-8'.") from None
    body = memoryview(content)[len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8) :]
    top = bytes(body[:_TOP_BYTES]).splitlines(keepends=True)
    return [SeparatedText(path, body, top, separator) for separator in _SEPARATORS]


class SeparatedText:
    def __init__(self, path: Path, body: memoryview, top: list[bytes], separator: str) -> None:
        self.name = separator
        self._path = path
        self._body = body
        self._top = top

    def top(self) -> Iterator[tuple[int, list[str]]]:
        lines = (line.decode(errors="ignore") for line in self._top)  # The last may be cut.
        reader = csv.reader(lines, delimiter=self.name, skipinitialspace=True)
        try:
            yield from ((reader.line_num, row) for row in islice(reader, MAX_LINES_ABOVE_HEADER))
        except csv.Error:
            return  # Under the wrong separator, quotes need not pair up.

    def below(self, line: int, header: list[str]) -> Body:
        # The empty line at the end is a row of its own, unless a quote is still open.
        content = b"".join([self._body[sum(map(len, self._top[:line])) :], b"\n\n"])
        table, uneven = self._parse(content, len(header))
        split = [self._split(row.text) for row in uneven]
        columns = [Cells.of(column) for column in table.columns]
        if uneven:
            columns = _with_rows(columns, [row.number - 1 for row in uneven], split)
        breaks = np.zeros(len(columns[0].codes), np.int64)
        has_quotes = b'"' in content
        for cells in columns if has_quotes else ():
            if (counts := pc.count_substring(cells.values, "\n").to_numpy()).any():
                breaks += counts[cells.codes]
        lines = line + 1 + np.arange(len(breaks)) + breaks.cumsum() - breaks
        if breaks.any():
            self._refuse_stray_quotes(columns, lines)
        for row, cells_of_row in zip(uneven, split, strict=True):
            self._require_whole(cells_of_row, header, lines[row.number - 1])
        # Arrow takes a quote for one only straight after the separator.
        return Body(list(map(_unquoted, columns)) if has_quotes else columns, lines)

    def _parse(self, content: bytes, width: int) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
        names, uneven = list(map(str, range(width))), []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            uneven.append(row)
            return "skip"

        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                # Only on one thread does it number the rows that it sets aside.
                arrow_csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=_BLOCK_BYTES
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.name,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            raise self._unclosed(f"has a row of over {_BLOCK_BYTES >> 20} MiB") from None
        return table, uneven

    def _split(self, text: str) -> list[str]:
        try:
            return next(csv.reader([text], delimiter=self.name, skipinitialspace=True), [])
        except csv.Error:
            raise self._unclosed(f"has a cell of no end, in the row {text!r:.60}") from None

    def _require_whole(self, cells: list[str], header: list[str], line: int) -> None:
        named = max(index for index, name in enumerate(header, 1) if name)
        if any(map(str.strip, cells[len(header) :])):
            raise FedmoreError(
                f"{self._path}, line {line} has more cells than the header.",
                "Put double quotes around a value that holds the separator.",
            )
        if len(cells) < named and any(map(str.strip, cells)):
            raise FedmoreError(
                f"{self._path}, line {line} has {len(cells)} cell(s), and the header {named}.",
                "Give it an empty cell for each missing value, remove it if it is a note, "
                "or export the file again if it was cut off.",
            )

    def _refuse_stray_quotes(self, columns: list[Cells], lines: Indices) -> None:
        """Between two stray quotes in one column lie exactly the separators of whole rows."""
        for cells in columns:
            breaks = pc.count_substring_regex(cells.values, "[\r\n]*\n").to_numpy()
            separators = pc.count_substring(cells.values, self.name).to_numpy()
            swallows = ((breaks > 0) & (separators == breaks * (len(columns) - 1)))[cells.codes]
            swallows[-1] |= "\n" in cells[-1]
            if swallows.any():
                raise FedmoreError(
                    f"{self._path}, line {lines[swallows.argmax()]} has a cell that takes in "
                    "the rows after it.",
                    "Look for an unclosed quote, and remove it.",
                )

    def _unclosed(self, problem: str) -> FedmoreError:
        return FedmoreError(f"{self._path} {problem}.", "Look for an unclosed quote.")


def _with_rows(columns: list[Cells], places: list[int], rows: list[list[str]]) -> list[Cells]:
    before, merged = np.array(places) - np.arange(len(places)), []
    for index, cells in enumerate(columns):
        extra = pa.array([row[index] if index < len(row) else "" for row in rows], pa.string())
        codes = np.insert(cells.codes, before, len(cells.values) + np.arange(len(rows)))
        whole = Cells.of(pa.concat_arrays([cells.values, extra]))
        merged.append(Cells(whole.values, whole.codes[codes]))
    return merged


def _unquoted(cells: Cells) -> Cells:
    if not as_mask(pc.starts_with(cells.values, " ")).any():
        return cells
    return cells.respelled(pc.replace_substring_regex(cells.values, r'^ +"(.*)" *$', r"\1"))
