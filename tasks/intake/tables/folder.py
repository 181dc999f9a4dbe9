"""The tables at a path: one file, or those of a folder, each of them once."""

import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import combinations
from pathlib import Path
from typing import TypeVar

import numpy as np

from fedmore.errors import FedmoreError
from tasks.catalogue import SYNTHETIC_MARKER, Skipped, or_unusable
from tasks.intake.files import files_under
from tasks.intake.names import SPLIT_COLUMNS
from tasks.intake.tables.cohort import Cohort
from tasks.intake.tables.kinds import is_date
from tasks.intake.tables.reading import TEXT_SUFFIXES, WORKBOOK_SUFFIXES, NoHeaderError, read_table
from tasks.intake.tables.table import Table

Value = TypeVar("Value")

_FEWEST_SHARED_ROWS = 5
_read: ContextVar[dict[Path, tuple[Cohort, list[Skipped]]] | None] = ContextVar(
    "read", default=None
)


@contextmanager
def reading_once() -> Iterator[None]:
    """For a command that looks at its tables several times."""
    token = _read.set({})
    try:
        yield
    finally:
        _read.reset(token)


def read_cohort(path: Path, required: Collection[str]) -> tuple[Cohort, list[Skipped]]:
    kept = {} if (known := _read.get()) is None else known
    if path.absolute() not in kept or not set(required) <= set(kept[path.absolute()][0].names):
        tables, skipped = _tables(path, required)
        cohort, copies = without_copies(tables)
        kept[path.absolute()] = cohort, [*skipped, *copies]
    cohort, skipped = kept[path.absolute()]
    return cohort, list(skipped)


def each_table(path: Path, read: Callable[[Path], Iterable[Value]]) -> Iterator[Value | Skipped]:
    """What `read` makes of each table at `path`. One that is bad does not stop the others."""
    for found in or_unusable(path, _table_files(path)):
        yield from [found] if isinstance(found, Skipped) else or_unusable(found, read(found))


def is_table(path: Path) -> bool:
    # Excel keeps a lock file, ~$NAME, beside a workbook that is open.
    name = path.name.lower()
    is_text = Path(name.removesuffix(".gz")).suffix in TEXT_SUFFIXES
    return not name.startswith((".", "~$")) and (is_text or Path(name).suffix in WORKBOOK_SUFFIXES)


def without_copies(tables: list[Table]) -> tuple[Cohort, list[Skipped]]:
    """A table whose rows are all in another is left out. Two that overlap are refused."""
    cohort, copies = Cohort(tables), dict[Table, Skipped]()
    if len(tables) < 2:
        return cohort, []
    columns = [cohort[name] for name in cohort.names if name not in SPLIT_COLUMNS]
    hashes = cohort.row_hashes(column for column in columns if not is_date(column))
    rows = dict(zip(tables, np.split(hashes, cohort.starts[1:-1]), strict=True))
    # Of two that are alike, the one with the shorter name is the original.
    ranked = sorted(tables, key=lambda table: (-len(table), len(table.path.name)))
    unique = {table: _once(rows[table]) for table in tables}
    for first, second in combinations(ranked, 2):
        if first in copies or second in copies or not len(second):
            continue
        shared = len(np.intersect1d(unique[first], unique[second], assume_unique=True))
        # Rows of a few categories meet by chance, and then they also do within a table.
        are_telling = all(len(unique[table]) > 0.9 * len(table) for table in (first, second))
        is_alike = np.array_equal(np.sort(rows[first]), np.sort(rows[second]))
        if is_alike or (are_telling and np.isin(rows[second], rows[first]).all()):
            copies[second] = Skipped(second.path, f"a copy of rows of {first.path.name}")
        elif are_telling and shared >= max(_FEWEST_SHARED_ROWS, len(second) / 5):
            raise FedmoreError(
                f"{first.path} and {second.path} have {shared:,} rows in common.",
                "Keep one version of the table, or remove those rows from one.",
            )
    kept = [table for table in tables if table not in copies]
    return Cohort(kept) if copies else cohort, list(copies.values())


def _once(hashes: np.ndarray) -> np.ndarray:
    values, counts = np.unique(hashes, return_counts=True)
    return np.asarray(values[counts == 1])


def _tables(path: Path, required: Collection[str]) -> tuple[list[Table], list[Skipped]]:
    tables, skipped, others = list[Table](), list[Skipped](), list[tuple[Path, NoHeaderError]]()
    for found in _table_files(path):
        try:
            if isinstance(found, Skipped):
                skipped.append(found)
            else:
                tables.append(read_table(found, required))
        except NoHeaderError as error:
            others.append((found, error))  # type: ignore[arg-type]
    if not tables:
        raise max((error for _, error in others), key=lambda error: len(error.closest))
    # One that has most of the columns was meant to be read, and its patients would be lost.
    for file, other in others:
        if len(set(other.closest) & set(tables[0].columns)) >= len(tables[0].columns) / 2:
            raise other
        skipped.append(Skipped(file, f"another kind of table, with no {other.lacking[0]}"))
    return tables, skipped


def _table_files(path: Path) -> Iterator[Path | Skipped]:
    if not path.exists():
        raise FedmoreError(f"{path} does not exist.", "Give a CSV or Excel file, or their folder.")
    if not path.is_dir() and path.suffix.lower() != ".zip":
        yield path
        return
    files = (
        [f for f in files_under(path) if f.name != SYNTHETIC_MARKER] if path.is_dir() else [path]
    )
    # Beside tables, an archive is more likely their source or their backup.
    if not any(map(is_table, files)):
        files = [member for file in files for member in _unpacked(file)]
    if not any(map(is_table, files)):
        raise FedmoreError(f"{path} holds no table.", "CSV and Excel files are read.")
    yield from (file if is_table(file) else Skipped(file, "not a table") for file in files)


def _unpacked(file: Path) -> list[Path]:
    if file.suffix.lower() == ".zip":
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return [file / name for name in sorted(archive.namelist()) if not name.endswith("/")]
    return [file]
