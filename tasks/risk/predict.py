"""The risk for each row of a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tasks.base import Infer, Prediction
from tasks.catalogue import Skipped, or_unusable
from tasks.intake.numbers import Numbers
from tasks.intake.table_records import each_table, identify
from tasks.intake.tables import Row, read_table
from tasks.risk.data import encode, read_fields
from tasks.risk.model import FURTHEST
from tasks.risk.settings import LABELS, RiskSettings


def predict(infer: Infer, settings: RiskSettings, paths: Sequence[Path]) -> Iterator[Prediction]:
    def of_table(path: Path) -> Iterator[Prediction]:
        numbers = Numbers(table := read_table(path, settings.columns))
        for row in table.rows:
            yield from or_unusable(path, of_row(row, numbers))

    def of_row(row: Row, numbers: Numbers) -> Iterator[Prediction]:
        if any((fields := read_fields(settings, row, numbers)).values()):
            yield {**identify(row), **_answer(infer, settings, fields)}
        else:
            yield Skipped(row.path, f"only line {row.line}, which has no values")

    for path in paths:
        yield from each_table(path, of_table)


def _answer(infer: Infer, settings: RiskSettings, fields: dict[str, str]) -> dict[str, Any]:
    result = infer({name: part[None] for name, part in encode(settings, fields).items()})
    risk, missing = result["logit"].sigmoid().item(), list(fields.values()).count("")
    spreads = zip(settings.numeric_columns, result["spreads"][0].tolist(), strict=True)
    cautions = [
        f"{name} is {abs(distance):.0f} spreads from the training mean; check it and its unit"
        for name, distance in spreads
        if abs(distance) > FURTHEST
    ]
    if missing > len(fields) / 2:
        cautions.append(f"{missing} of its {len(fields)} values are missing")
    answer = {"label": LABELS[risk > 0.5], "probability": max(risk, 1 - risk), "risk": risk}
    return {**answer, "caution": "; ".join(cautions) or None}
