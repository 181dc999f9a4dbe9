"""Finding a folder's images, and their boxes or masks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedmore.errors import FedmoreError
from tasks.catalogue import Catalogue, Record, Skipped, Unusable
from tasks.dbt.data.bcs import BIOPSIED, PATH_COLUMNS, read_bcs
from tasks.dbt.data.entries import Entry
from tasks.dbt.data.file_names import stem_and_role, unlisted_entry
from tasks.dbt.data.rows import (
    BOX_COLUMNS,
    MASK_COLUMNS,
    read_listed,
)
from tasks.dbt.data.stacks import is_stack
from tasks.intake.files import files_under, folder_names, require_folder, split_named_in
from tasks.intake.images import without_copies
from tasks.intake.names import category_name
from tasks.intake.table_records import is_table
from tasks.intake.tables import NoHeaderError, Table, read_table

_FILE_COLUMNS = ("path", *PATH_COLUMNS)
_HEADERS = (
    ("path", *BOX_COLUMNS),
    *(("path", column) for column in MASK_COLUMNS),
    ("view", *BOX_COLUMNS),
    ("view", *BIOPSIED),
    *(("view", column) for column in PATH_COLUMNS),
)


def scan_views(path: Path) -> Catalogue:
    """In an order that keeps the views of a breast together."""
    found = list_entries(path)
    entries = [entry for entry in found if isinstance(entry, Entry)]
    if not entries:
        raise FedmoreError(
            f"{path} holds no images with boxes or masks.",
            "List them in a table with the columns path, x, y, width and height, "
            "or add BCS-DBT's tables, or put NAME_mask.png beside each NAME.png.",
        )
    kept = list(
        without_copies(replace(e, patient=category_name(e.patient)).to_record() for e in entries)
    )
    records = [record for record in kept if isinstance(record, Record)]
    catalogue = Catalogue.build(
        path, records, [e for e in (*found, *kept) if isinstance(e, Skipped)]
    )
    return replace(catalogue, records=tuple(sorted(catalogue.records, key=_breast)))


def entries_to_search(path: Path) -> Iterator[Entry | Skipped]:
    """Every image at `path`. A table, if there is one, says whose they are and which views."""
    if not path.exists():
        raise FedmoreError(f"{path} does not exist.", "Give images or volumes, or their folder.")
    if path.is_file() and is_table(path):
        yield from _listed([_first_with(path, _FILE_COLUMNS) or read_table(path, ["path"])])
        return
    files = [f for f in files_under(path) if _is_searchable(f)] if path.is_dir() else [path]
    if not files:
        raise FedmoreError(f"{path} holds no images.", "DICOM, NIfTI, PNG, JPEG and TIFF are read.")
    tables = [t for f in path.glob("*") if is_table(f) and (t := _first_with(f, _FILE_COLUMNS))]
    listed = {e.path.resolve(): e for e in _listed(tables) if isinstance(e, Entry)}
    for file in files:
        try:
            yield listed.get(file.resolve()) or unlisted_entry(
                file, path if path.is_dir() else path.parent
            )
        except FedmoreError as error:
            yield Unusable(file, str(error))


def list_entries(path: Path) -> list[Entry | Skipped]:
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
    found += _listed(tables)
    if path.is_dir():
        used = {e.path.resolve() for e in found}
        used |= {mask.resolve() for e in found if isinstance(e, Entry) for mask in e.masks}
        strays = (f for f in files_under(path) if f.resolve() not in used and is_stack(f))
        found += [Skipped(file, "not listed in a table") for file in strays]
    return found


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


def _listed(tables: list[Table]) -> Iterator[Entry | Skipped]:
    others = [table for table in tables if "path" not in table.columns]
    yield from read_listed([table for table in tables if table not in others])
    yield from read_bcs(
        paths=[table for table in others if set(PATH_COLUMNS) & set(table.columns)],
        boxes=[table for table in others if set(BOX_COLUMNS) <= set(table.columns)],
        labels=[table for table in others if set(BIOPSIED) <= set(table.columns)],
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
            yield replace(unlisted_entry(path, root), split=split, masks=masks[key])
        else:
            yield Skipped(path, "it has no mask, and no table lists it")
    for key in masks.keys() - images.values():
        yield Skipped(masks[key][0], "a mask without its image")


def _breast(record: Record) -> tuple[str, ...]:
    return record.patient, record.fields["study"], record.fields["view"]
