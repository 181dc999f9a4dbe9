"""Finding a folder's images, and their boxes or masks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from fedmore.errors import FedmoreError
from tasks.catalogue import Catalogue, Record, Skipped, Unusable
from tasks.dbt.data.bcs import BIOPSIED, PATH_COLUMNS, read_bcs
from tasks.dbt.data.entries import Entry
from tasks.dbt.data.file_names import stem_and_role
from tasks.dbt.data.people import named_for_results, named_for_splits
from tasks.dbt.data.rows import BOX_COLUMNS, MASK_COLUMNS, patient_of, read_listed
from tasks.dbt.data.stacks import is_stack
from tasks.intake.files import files_under, folder_names, require_folder, split_named_in
from tasks.intake.images.copies import without_copies
from tasks.intake.images.listed import listed_file, listed_patients
from tasks.intake.images.sources import read_source
from tasks.intake.tables import NoHeaderError, Table, read_table
from tasks.intake.tables.folder import is_table

_FILE_COLUMNS = ("path", *PATH_COLUMNS)
_DESCRIBING = ("path", "view", "side", "slice", "depth", *BOX_COLUMNS, *MASK_COLUMNS)
_HEADERS = (
    ("path", *BOX_COLUMNS),
    *(("path", column) for column in MASK_COLUMNS),
    ("view", *BOX_COLUMNS),
    ("view", *BIOPSIED),
    *(("view", column) for column in PATH_COLUMNS),
)


Read = Callable[[list[Table]], Iterator[Entry | Skipped]]


def scan_views(path: Path, column: str) -> Catalogue:
    """In an order that keeps the views of a study together. `column` is the setting `patient`."""
    source_of = cache(read_source)

    def patients_of(table: Table) -> list[str]:
        sources = (source_of(listed_file(row, "path")) for row in table.rows)
        return listed_patients(table, column, _DESCRIBING, sources)

    found = _list_entries(path, lambda tables: _listed(tables, column, patients_of))
    if not (entries := [entry for entry in found if isinstance(entry, Entry)]):
        raise FedmoreError(
            f"{path} holds no images with boxes or masks.",
            "List them in a table with the columns path, x, y, width and height, "
            "or add BCS-DBT's tables, or put NAME_mask.png beside each NAME.png.",
        )
    records = [e.to_record() for e in named_for_splits(entries, _folder(path), source_of)]
    kept, copies = without_copies(records, (source_of(entry.path) for entry in entries))
    catalogue = Catalogue.build(
        path, kept, [*(e for e in found if isinstance(e, Skipped)), *copies]
    )
    return replace(catalogue, records=tuple(sorted(catalogue.records, key=_study)))


def entries_to_search(path: Path, column: str) -> Iterator[Entry | Skipped]:
    """Every image at `path`. A table, if there is one, says whose they are and which views."""

    def read(tables: list[Table]) -> Iterator[Entry | Skipped]:
        return _listed(tables, column, lambda table: [patient_of(r, column) for r in table.rows])

    for entry in _searchable(path, read):
        try:
            yield entry if isinstance(entry, Skipped) else named_for_results(entry, _folder(path))
        except FedmoreError as error:
            yield Unusable(entry.path, str(error))


def _searchable(path: Path, read: Read) -> Iterable[Entry | Skipped]:
    if not path.exists():
        raise FedmoreError(f"{path} does not exist.", "Give images or volumes, or their folder.")
    if path.is_file() and is_table(path):
        return read([_first_with(path, _FILE_COLUMNS) or read_table(path, ["path"])])
    files = [f for f in files_under(path) if _is_searchable(f)] if path.is_dir() else [path]
    if not files:
        raise FedmoreError(f"{path} holds no images.", "DICOM, NIfTI, PNG, JPEG and TIFF are read.")
    tables = [t for f in path.glob("*") if is_table(f) and (t := _first_with(f, _FILE_COLUMNS))]
    listed = {e.path.resolve(): e for e in read(tables) if isinstance(e, Entry)}
    return [listed.get(file.resolve()) or Entry(file, "") for file in files]


def _list_entries(path: Path, read: Read) -> list[Entry | Skipped]:
    """What the tables in a folder list, or one table does; failing tables, images with masks."""
    if not (path.is_file() and is_table(path)):
        require_folder(path)
    files = sorted(filter(is_table, path.iterdir())) if path.is_dir() else [path]
    tables, found = [], list[Entry | Skipped]()
    for file in files:
        table = _read(file, is_only=len(files) == 1)
        tables += [table] if table else []
        found += [] if table else [Skipped(file, "not a table of images or boxes")]
    if not tables:
        return [*found, *_beside_masks(path)]
    if not any({"x", *MASK_COLUMNS, *BIOPSIED} & set(table.columns) for table in tables):
        raise FedmoreError(f"{tables[0].path} lists files, and no table gives boxes.", "Add it.")
    found += read(tables)
    if path.is_dir():
        used = {e.path.resolve() for e in found}
        used |= {mask.resolve() for e in found if isinstance(e, Entry) for mask in e.masks}
        strays = (f for f in files_under(path) if f.resolve() not in used and is_stack(f))
        found += [Skipped(file, "not listed in a table") for file in strays]
    return found


def _folder(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _read(path: Path, is_only: bool) -> Table | None:
    """Passing over a table of boxes that has a flaw would leave its images without masses."""
    for header in _HEADERS:
        with suppress(NoHeaderError):
            if "path" not in (table := read_table(path, header)).columns or "path" in header:
                return table
    if is_only or "box" in path.name.casefold() or _first_with(path, BOX_COLUMNS):
        return read_table(
            path, ("view" if _first_with(path, ["studyuid"]) else "path", *BOX_COLUMNS)
        )
    return None


def _first_with(path: Path, columns: Sequence[str]) -> Table | None:
    for column in columns:
        with suppress(NoHeaderError):
            return read_table(path, [column])
    return None


def _is_searchable(path: Path) -> bool:
    return is_stack(path) and stem_and_role(path)[1] != "mask"


def _listed(
    tables: list[Table], column: str, patients_of: Callable[[Table], list[str]]
) -> Iterator[Entry | Skipped]:
    others = [table for table in tables if "path" not in table.columns]
    yield from read_listed([table for table in tables if table not in others], patients_of)
    yield from read_bcs(
        paths=[table for table in others if set(PATH_COLUMNS) & set(table.columns)],
        boxes=[table for table in others if set(BOX_COLUMNS) <= set(table.columns)],
        labels=[table for table in others if set(BIOPSIED) <= set(table.columns)],
        column=column,
    )


def _beside_masks(root: Path) -> Iterator[Entry | Skipped]:
    images: dict[Path, tuple[Path, str]] = {}
    masks: dict[tuple[Path, str], list[Path]] = {}
    for path in filter(is_stack, files_under(root)):
        stem, role = stem_and_role(path)
        if role == "mask":
            masks.setdefault((path.parent, stem), []).append(path)
        else:
            images[path] = path.parent, stem
    for path, key in images.items():
        if key in masks:
            split = split_named_in(folder_names(path, root))
            yield Entry(path, "", split=split, masks=masks[key])
        else:
            yield Skipped(path, "it has no mask, and no table lists it")
    for key in masks.keys() - images.values():
        yield Skipped(masks[key][0], "a mask without its image")


def _study(record: Record) -> tuple[str, ...]:
    return record.patient, record.fields["study"], record.fields["view"]
