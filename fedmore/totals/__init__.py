"""Evaluation totals: sums and fixed-bin histograms, which add across batches and sites.

Metrics are worked out from the pooled totals, never averaged from the sites' own metrics.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import add
from typing import Annotated, Any

from pydantic import Field

from fedmore.totals.base import Metrics
from fedmore.totals.binary import BinaryTotals, RiskTotals
from fedmore.totals.classes import ClassTotals
from fedmore.totals.detection import DetectionTotals
from fedmore.totals.reconstruction import ReconstructionTotals
from fedmore.totals.regression import RegressionTotals

__all__ = [
    "BinaryTotals",
    "ClassTotals",
    "DetectionTotals",
    "Metrics",
    "ReconstructionTotals",
    "RegressionTotals",
    "RiskTotals",
    "Totals",
]

Totals = Annotated[
    BinaryTotals
    | RiskTotals
    | ClassTotals
    | RegressionTotals
    | ReconstructionTotals
    | DetectionTotals,
    Field(discriminator="kind"),
]


def pool(parts: Iterable[Totals]) -> Totals:
    return reduce(add, parts)


def metric_tables(metrics: Mapping[str, Any]) -> list[dict[str, dict[str, float]]]:
    """Metrics that have a value for each of several keys. Those that share keys share a table."""
    tables: list[dict[str, dict[str, float]]] = []
    for name, column in metrics.items():
        if isinstance(column, dict):
            alike = (t for t in tables if any(column.keys() & other for other in t.values()))
            if table := next(alike, None):
                table[name] = column
            else:
                tables.append({name: column})
    return tables
