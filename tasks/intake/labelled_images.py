"""Images with one label each, listed in `labels.csv` or sorted into a folder for each label."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from fedmore.errors import FedmoreError
from tasks.catalogue import Catalogue, Record, Skipped
from tasks.intake.files import files_under, folder_names, require_folder, split_named_in
from tasks.intake.images import is_image
from tasks.intake.images.copies import without_copies
from tasks.intake.images.identity import content_digest, image_patients
from tasks.intake.images.layout import is_collection
from tasks.intake.images.listed import listed_file, listed_patients
from tasks.intake.images.sources import Source, read_source
from tasks.intake.patients import patient_name
from tasks.intake.table_records import choice, stated_split, unused_columns
from tasks.intake.tables import read_table

TABLE = "labels.csv"
_COLUMNS = ("path", "label")
_TABLES = {TABLE, "labels.xlsx"}


def scan_labelled_images(root: Path, labels: Sequence[str], patient: str = "") -> Catalogue:
    """`patient` is the setting of that name."""
    if root.name.casefold() in _TABLES and root.is_file():
        root = root.parent
    require_folder(root)
    spellings = {label.casefold(): label for label in labels}
    tables = sorted(path for path in root.iterdir() if path.name.casefold() in _TABLES)
    if len(tables) > 1:
        raise FedmoreError(f"{root} has both {tables[0].name} and {tables[1].name}.", "Keep one.")
    source_of = cache(read_source)
    found = list(
        _from_table(tables[0], spellings, patient, source_of)
        if tables
        else _from_folders(root, spellings)
    )
    if not (records := [entry for entry in found if isinstance(entry, Record)]):
        raise FedmoreError(
            f"{root} holds no labelled images.",
            f"List them in {TABLE} with the columns path and label, "
            f"or sort them into folders called {' and '.join(labels)}.",
        )
    sources = [source_of(record.path) for record in records]
    named = {record.path: record.patient for record in records}
    stated, folders = (named, {}) if tables else ({}, named)

    def last_resort(source: Source) -> str:
        return folders.get(source.path) or source.person.study or content_digest(source.path)

    patients = image_patients(root, sources, last_resort, stated, labels=set(spellings))
    kept, copies = without_copies([replace(r, patient=patients[r.path]) for r in records], sources)
    return Catalogue.build(root, kept, [*copies, *(e for e in found if isinstance(e, Skipped))])


def _from_table(
    table: Path, labels: Mapping[str, str], column: str, source_of: Callable[[Path], Source]
) -> Iterator[Record | Skipped]:
    listed: dict[Path, Record] = {}
    content = read_table(table, _COLUMNS)
    yield from unused_columns(content, _COLUMNS, column)
    paths = [listed_file(row, "path") for row in content.rows]
    patients = listed_patients(content, column, _COLUMNS, map(source_of, paths))
    for row, path, patient in zip(content.rows, paths, patients, strict=True):
        record = Record(path, patient, stated_split(row), {"label": choice(row, "label", labels)})
        earlier = listed.setdefault(record.path.resolve(), record)
        if earlier is record:
            yield record
        elif earlier == record:
            yield Skipped(record.path, "listed twice, and used once")
        else:
            raise FedmoreError(
                f"{row.place} lists {record.path} again, with other details.", "Keep one row."
            )
    for path in files_under(table.parent):
        if path.resolve() not in listed and is_image(path):
            yield Skipped(path, f"not listed in {table.name}")


def _from_folders(root: Path, labels: Mapping[str, str]) -> Iterator[Record | Skipped]:
    """Folders on a file's path give its label and its split. The other folders name a patient."""
    images: dict[Path, list[str]] = {}
    for path in files_under(root):
        folders = folder_names(path, root)
        if not is_image(path):
            yield Skipped(path, "not an image")
        elif len(set(folders) & set(labels)) != 1:
            yield Skipped(path, f"not under exactly one of {' and '.join(labels.values())}")
        else:
            images[path] = folders
    shared = set.intersection(*map(set, images.values())) if images else set()
    for path, folders in images.items():
        label = next(labels[name] for name in folders if name in labels)
        own = (n for n in folders if n not in shared and n not in labels and not is_collection(n))
        patient = next(filter(None, map(patient_name, own)), "")
        yield Record(path, patient, split_named_in(folders), {"label": label})
