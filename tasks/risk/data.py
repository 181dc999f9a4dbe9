"""From a table's row to what the model takes, and choosing its columns and categories."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fedmore.errors import FedmoreError
from tasks.intake.names import category_name, is_missing
from tasks.intake.numbers import Numbers, readings
from tasks.intake.tables import Row, Table
from tasks.risk.settings import NOT_PREDICTORS, RiskSettings

MOST_CODES = 6
MOST_CATEGORIES = 30

_IDENTIFYING_WORDS = {"id", "mrn", "name", "surname", "index", "date", "dob", "no", "nr", "number"}


def read_fields(settings: RiskSettings, row: Row, numbers: Numbers) -> dict[str, str]:
    """Each column's value in one spelling, or empty where it is missing."""
    fields = {}
    for name in settings.columns:
        cell = row.cells[name]
        if name not in settings.categories:
            value = numbers.read(row, name)
            fields[name] = "" if value is None else repr(value)
        elif category_name(cell) in settings.categories[name]:
            fields[name] = category_name(cell)
        elif is_missing(cell):
            fields[name] = ""
        else:
            raise FedmoreError(
                f"{row.place}: the {name} {cell!r:.60} is not one of the job's categories.",
                f"Write {' or '.join(settings.categories[name])}, or leave the cell empty.",
            )
    return fields


def encode(settings: RiskSettings, fields: Mapping[str, str]) -> dict[str, Tensor]:
    """A missing number is 0 and not `present`. A missing category has none of its flags."""
    names = settings.numeric_columns
    values = [float(fields[name] or 0) for name in names]
    present = [
        bool(fields[name]) and not (value == 0 and name in settings.zero_is_missing)
        for name, value in zip(names, values, strict=True)
    ]
    flags = [
        fields[name] == category
        for name in settings.columns
        for category in settings.categories.get(name, ())
    ]
    parts = {"values": values, "present": present, "flags": flags}
    return {name: torch.tensor(part, dtype=torch.float32) for name, part in parts.items()}


def infer_columns(settings: RiskSettings, tables: Sequence[Table]) -> dict[str, Any]:
    """In alphabetical order, so that the order in a file makes no difference."""
    shared = set.intersection(*(set(table.columns) for table in tables))
    candidates = settings.columns or sorted(shared - NOT_PREDICTORS - {settings.target})
    rows = [r for table in tables for r in table.rows if not is_missing(r.cells[settings.target])]
    columns, categories = [], dict(settings.categories)
    for name in candidates:
        cells = [row.cells[name] for row in rows]
        cells = [cell for cell in cells if not is_missing(cell)]
        values = sorted({category_name(cell) for cell in cells})
        numeric = sum(bool(readings(cell)) for cell in cells) > len(cells) / 2
        whole = all(value.lstrip("-").isdecimal() for value in values)
        wanted = settings.columns or name in categories
        if not (wanted or _can_predict(name, len(values), len(cells), numeric, whole)):
            continue
        columns.append(name)
        # A few whole numbers are codes. Two of them work as well as a number.
        if values and (not numeric or (whole and 2 < len(values) <= MOST_CODES < len(cells) / 3)):
            categories.setdefault(name, tuple(values))
    if not columns:
        raise FedmoreError(
            f"{tables[0].path} has no column that could predict {settings.target}.",
            "Every table needs the same columns, each with a number or a category.",
        )
    return {"columns": columns, "categories": categories}


def _can_predict(name: str, distinct: int, filled: int, numeric: bool, whole: bool) -> bool:
    return distinct > 1 and not could_identify(name, distinct, filled, numeric, whole)


def could_identify(name: str, distinct: int, filled: int, numeric: bool, whole: bool) -> bool:
    """Whether a column holds identifiers, dates or free text."""
    if whole and distinct == filled > 100:
        return True
    if numeric:
        return whole and is_named_as_identifier(name) and distinct > max(filled / 4, MOST_CODES)
    return distinct > min(MOST_CATEGORIES, filled / 2)


def is_named_as_identifier(name: str) -> bool:
    return not _IDENTIFYING_WORDS.isdisjoint(name.split("_"))
