"""Reading the rows of a table of boxes or masks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from fedmore.errors import FedmoreError
from tasks.dbt.data.entries import Entry, Marked
from tasks.dbt.data.names import SIDES, ViewName
from tasks.intake.images.listed import listed_file
from tasks.intake.numbers import Numbers
from tasks.intake.patients import patient_columns, patient_name
from tasks.intake.table_records import choice, stated_split
from tasks.intake.tables import Row, Table

BOX_COLUMNS = ("x", "y", "width", "height")
MASK_COLUMNS = ("mask", "mask_path", "mask_file")


def read_listed(tables: Sequence[Table], patients_of: Callable[[Table], list[str]]) -> list[Entry]:
    """From tables that have a path in each row."""
    entries: dict[Path, Entry] = {}
    kinds: dict[Path, tuple[bool, bool]] = {}
    for table in tables:
        numbers = Numbers(table)
        if strays := sorted({c for c in table.columns if "mask" in c} - set(MASK_COLUMNS)):
            raise FedmoreError(
                f"{table.path} has the column {strays[0]}.", "Call it mask, or remove it."
            )
        for row, patient in zip(table.rows, patients_of(table), strict=True):
            path = listed_file(row, "path")
            new = Entry(path, patient, study_of(row), view_of(row), stated_split(row))
            entry = entries.setdefault(new.path.resolve(), new)
            if replace(entry, path=new.path, boxes=[], masks=[]) != new:
                raise FedmoreError(
                    f"{row.place} lists {new.path} again, "
                    "with another patient, study, view or split.",
                    "Make its rows agree.",
                )
            box = box_of(row, numbers)
            mask = next((listed_file(row, c) for c in MASK_COLUMNS if row.cells.get(c)), None)
            kind = bool(box), bool(mask)
            if any(kind) and kinds.setdefault(entry.path, kind) != kind:
                raise FedmoreError(
                    f"{row.place}: some masses of {new.path} have a box or a mask, and others not.",
                    "Give each of an image's masses a box, or each a mask, or each both.",
                )
            entry.boxes += [box] if box and box not in entry.boxes else []
            entry.masks += [mask] if mask and mask not in entry.masks else []
    return list(entries.values())


def view_of(row: Row) -> ViewName:
    text = row.cells.get("view", "")
    if (name := ViewName.parse(text)) is None:
        raise FedmoreError(
            f"{row.place}: the view {text!r:.60} is unknown.",
            "Write lcc, lmlo, rcc or rmlo; or CC or MLO, with left or right in a side column.",
        )
    column = next((c for c in ("side", "laterality") if row.cells.get(c)), None)
    side = choice(row, column, SIDES) if column else ""
    if side and name.side not in {"", side}:
        raise FedmoreError(f"{row.place}: the side and the view disagree.", "Correct one.")
    return name.or_else(ViewName(side))


def patient_of(row: Row, column: str) -> str:
    """As it is written, which is how results must give it."""
    written = (row.cells[name] for name in patient_columns(row.table, column))
    return next(filter(patient_name, written), "")


def study_of(row: Row) -> str:
    return next((row.cells[c] for c in ("studyuid", "study_uid", "study") if c in row.cells), "")


def box_of(row: Row, numbers: Numbers) -> Marked | None:
    """None where the row has no box, as for an image without a mass."""
    x, y, width, height, middle, depth = (
        numbers.read(row, column) if column in row.cells else None
        for column in (*BOX_COLUMNS, "slice", "depth")
    )
    if (x, y, width, height) == (None,) * 4:
        return None
    if x is None or y is None or width is None or height is None:
        raise FedmoreError(
            f"{row.place}: the box lacks some of x, y, width and height.",
            "Give all four, or none for an image without a mass.",
        )
    if min(width, height, 1 if depth is None else depth) < 1:
        raise FedmoreError(
            f"{row.place}: the box has no size.", "Give it in pixels, not in shares."
        )
    return Marked(x, y, width, height, middle, depth, row.place)
