"""The tables of BCS-DBT (Buda et al. 2020): files in one, boxes in another, labels in a third."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedmore.errors import FedmoreError
from tasks.catalogue import SPLIT_SPELLINGS, Skipped, Split
from tasks.dbt.data.entries import Entry
from tasks.dbt.data.names import ViewName
from tasks.dbt.data.rows import box_of, patient_of, study_of, view_of
from tasks.intake.numbers import Numbers
from tasks.intake.table_records import stated_split
from tasks.intake.tables import Row, Table

PATH_COLUMNS = ("descriptive_path", "classic_path")

BIOPSIED = ("benign", "cancer")

Key = tuple[str, str, ViewName]


def read_bcs(
    paths: Sequence[Table], boxes: Sequence[Table], labels: Sequence[Table], column: str
) -> Iterator[Entry | Skipped]:
    """Volumes that have not been downloaded are left out, with one remark for each table."""
    entries: dict[Key, Entry | None] = {}
    for table in paths:
        found = {_key(row, column): _entry(row, column) for row in table.rows}
        if absent := sum(entry is None for entry in found.values()):
            yield Skipped(
                table.path, f"{absent:,} of its {len(found):,} volumes, which are not here"
            )
        entries |= found
    for table in boxes:
        numbers = Numbers(table)
        for row in table.rows:
            if (key := _key(row, column)) not in entries:
                raise FedmoreError(
                    f"{row.place}: no table says which file holds this study and view.",
                    "Add BCS-DBT's table of file paths, or give this table a path column.",
                )
            if (box := box_of(row, numbers)) and (entry := entries[key]) and box not in entry.boxes:
                entry.boxes.append(box)
    for table in labels:
        numbers = Numbers(table)
        for row in table.rows:
            entry = entries.get(_key(row, column))
            if entry and not entry.boxes and any(numbers.read(row, c) for c in BIOPSIED):
                entries[_key(row, column)] = None
                yield Skipped(entry.path, f"{row.place} gives it a lesion, and it has no box")
    yield from filter(None, entries.values())


def _key(row: Row, column: str) -> Key:
    return patient_of(row, column).casefold(), study_of(row).casefold(), view_of(row)


def _entry(row: Row, column: str) -> Entry | None:
    name, split = view_of(row), stated_split(row) or _split_in(row.path.stem)
    path = next((path for path in _candidates(row) if path.is_file()), None)
    return Entry(path, patient_of(row, column), study_of(row), name, split) if path else None


def _split_in(name: str) -> Split | None:
    words = re.split(r"[\W_]", name.casefold())
    return next((SPLIT_SPELLINGS[word] for word in words if word in SPLIT_SPELLINGS), None)


def _candidates(row: Row) -> Iterator[Path]:
    """The archive's downloader has changed its folders' names since the tables were made."""
    for text in filter(None, map(row.cells.get, PATH_COLUMNS)):
        listed = text.replace("\\", "/")
        for spelling in (listed, re.sub(r"-(\d+/[^/]+)$", r"-NA-\1", listed)):
            yield row.path.parent / spelling
            yield row.path.parent / spelling.partition("/")[2]
