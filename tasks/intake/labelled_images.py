"""Images with one label each, listed in `labels.csv` or sorted into a folder for each label."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from fedmore.errors import FedmoreError
from tasks.catalogue import SPLIT_SPELLINGS, Catalogue, Record, Skipped
from tasks.intake.files import files_under, folder_names, require_folder, split_named_in
from tasks.intake.images import content_digest, is_image, patient_id, without_copies
from tasks.intake.names import category_name
from tasks.intake.table_records import choice, stated_patient, stated_split, unused_columns
from tasks.intake.tables import Row, read_table

TABLE = "labels.csv"
_COLUMNS = ("path", "label")
_TABLES = {TABLE, "labels.xlsx"}


def scan_labelled_images(root: Path, labels: Sequence[str]) -> Catalogue:
    if root.name.casefold() in _TABLES and root.is_file():
        root = root.parent
    require_folder(root)
    spellings = {label.casefold(): label for label in labels}
    tables = sorted(path for path in root.iterdir() if path.name.casefold() in _TABLES)
    if len(tables) > 1:
        raise FedmoreError(f"{root} has both {tables[0].name} and {tables[1].name}.", "Keep one.")
    table = tables[0] if tables else None
    found = list(_from_table(table, spellings) if table else _from_folders(root, spellings))
    skipped = [entry for entry in found if isinstance(entry, Skipped)]
    found = [*without_copies(entry for entry in found if isinstance(entry, Record)), *skipped]
    records = [entry for entry in found if isinstance(entry, Record)]
    if not records:
        raise FedmoreError(
            f"{root} holds no labelled images.",
            f"List them in {TABLE} with the columns path and label, "
            f"or sort them into folders called {' and '.join(labels)}.",
        )
    return Catalogue.build(root, records, [e for e in found if isinstance(e, Skipped)])


def _from_table(table: Path, labels: Mapping[str, str]) -> Iterator[Record | Skipped]:
    listed: dict[Path, Record] = {}
    content = read_table(table, _COLUMNS)
    yield from unused_columns(content, _COLUMNS)
    for row in content.rows:
        record = _record(row, table.parent, labels)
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


def _record(row: Row, root: Path, labels: Mapping[str, str]) -> Record:
    label = choice(row, "label", labels)
    path = root / row.cells["path"].replace("\\", "/")
    if not path.is_file():
        raise FedmoreError(
            f"{row.place}: there is no file {row.cells['path']!r:.200}.",
            f"Paths start from {root}, and letter case matters.",
        )
    split = stated_split(row)
    return Record(
        path, _patient(path, stated_patient(row) or patient_id(path)), split, {"label": label}
    )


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
    no_patient = shared | set(labels) | set(SPLIT_SPELLINGS)
    for path, folders in images.items():
        label = next(labels[name] for name in folders if name in labels)
        patient = patient_id(path) or next((n for n in folders if n not in no_patient), "")
        yield Record(path, _patient(path, patient), split_named_in(folders), {"label": label})


def _patient(path: Path, known: str) -> str:
    # With no patient to go by, copies of one image at least stay together.
    return category_name(known) or content_digest(path)
