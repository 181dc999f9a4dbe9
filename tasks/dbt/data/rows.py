"""Reading one row of a table of boxes."""

from pathlib import Path

from fedmore.errors import FedmoreError
from tasks.dbt.data.entries import Marked
from tasks.dbt.data.names import SIDES, ViewName
from tasks.intake.numbers import Numbers
from tasks.intake.table_records import choice
from tasks.intake.tables import Row

BOX_COLUMNS = ("x", "y", "width", "height")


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
    if min(width, height, 1 if depth is None else depth) <= 0:
        raise FedmoreError(f"{row.place}: the box has no size.", "Give sizes above zero.")
    return Marked(x, y, width, height, middle, depth, row.place)


def file_of(row: Row, column: str) -> Path:
    path = row.path.parent / row.cells[column].replace("\\", "/")
    if not path.is_file():
        raise FedmoreError(
            f"{row.place}: there is no file {row.cells[column]!r:.200}.",
            f"Paths start from {row.path.parent}, and letter case matters.",
        )
    return path
