"""From a table's row to what the model takes."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fedmore.errors import FedmoreError
from tasks.intake.names import category_name, is_missing
from tasks.intake.numbers import Numbers
from tasks.intake.tables import Row
from tasks.risk.settings import RiskSettings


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
