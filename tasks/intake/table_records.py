"""Data with a row for each case: one table, or a folder of them."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from fedmore.errors import FedmoreError
from tasks.catalogue import SPLIT_SPELLINGS, SYNTHETIC_MARKER, Record, Skipped, Split, or_unusable
from tasks.intake.files import files_under
from tasks.intake.names import PATIENT_COLUMNS, SPLIT_COLUMNS, category_name
from tasks.intake.tables import Row, Table, read_table
from tasks.intake.tables.reading import TEXT_SUFFIXES, WORKBOOK_SUFFIXES

Value = TypeVar("Value")


def read_tables(path: Path, required: Collection[str]) -> tuple[list[Table], list[Skipped]]:
    found = list(_table_files(path))
    tables = [read_table(file, required) for file in found if isinstance(file, Path)]
    return tables, [entry for entry in found if isinstance(entry, Skipped)]


def each_table(path: Path, read: Callable[[Path], Iterable[Value]]) -> Iterator[Value | Skipped]:
    """What `read` makes of each table at `path`. One that is bad does not stop the others."""
    for found in or_unusable(path, _table_files(path)):
        yield from [found] if isinstance(found, Skipped) else or_unusable(found, read(found))


def _table_files(path: Path) -> Iterator[Path | Skipped]:
    if not path.exists():
        raise FedmoreError(f"{path} does not exist.", "Give a CSV or Excel file, or their folder.")
    if not path.is_dir():
        yield path
        return
    files = [file for file in files_under(path) if file.name != SYNTHETIC_MARKER]
    if not any(map(is_table, files)):
        raise FedmoreError(f"{path} holds no table.", "CSV and Excel files are read.")
    yield from (file if is_table(file) else Skipped(file, "not a table") for file in files)


def is_table(path: Path) -> bool:
    # Excel keeps a lock file, ~$NAME, beside a workbook that is open.
    hidden = path.name.startswith((".", "~$"))
    return not hidden and path.suffix.lower() in TEXT_SUFFIXES | WORKBOOK_SUFFIXES


def stated_patient(row: Row) -> str:
    return next((row.cells[name] for name in PATIENT_COLUMNS if row.cells.get(name)), "")


def stated_split(row: Row) -> Split | None:
    column = next((name for name in SPLIT_COLUMNS if row.cells.get(name)), None)
    return choice(row, column, SPLIT_SPELLINGS) if column else None


def unused_columns(table: Table, used: Collection[str]) -> list[Skipped]:
    unused = sorted(set(table.columns) - {*PATIENT_COLUMNS, *SPLIT_COLUMNS, *used})
    reason = f"only the unused columns {', '.join(unused)}; the rest is read"
    return [Skipped(table.path, reason)] if unused else []


def identify(row: Row) -> dict[str, str | int]:
    """What tells a reader which row a result is for."""
    return {"path": str(row.path), "line": row.line, "patient": stated_patient(row)}


def choice(row: Row, column: str, spellings: Mapping[str, Value]) -> Value:
    text = row.cells[column]
    if category_name(text) not in spellings:
        problem = f"the {column} {text!r:.60} is unknown" if text else f"the {column} is empty"
        choices = " or ".join(map(str, dict.fromkeys(spellings.values())))
        raise FedmoreError(f"{row.place}: {problem}.", f"Write {choices}, or remove the row.")
    return spellings[category_name(text)]


def records_of(rows: list[tuple[Row, dict[str, str]]]) -> Iterator[Record]:
    """A record for each row and its fields. With no patient named, a row goes by what it holds."""
    alike: Counter[str] = Counter()
    for row, fields in rows:
        content = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        alike[content] += 1
        patient = category_name(stated_patient(row)) or f"{content}/{alike[content]}"
        yield Record(row.path, patient, stated_split(row), fields, row.line)
