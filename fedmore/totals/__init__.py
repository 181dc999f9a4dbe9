"""Evaluation totals: sums and fixed-bin histograms, which add across batches and sites.

Metrics are worked out from the pooled totals, never averaged from the sites' own metrics.
"""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Annotated

from pydantic import Field, TypeAdapter

from fedmore.totals.base import Metrics
from fedmore.totals.binary import BinaryTotals, RiskTotals
from fedmore.totals.classes import ClassTotals
from fedmore.totals.detection import DetectionTotals
from fedmore.totals.intervals import Intervals
from fedmore.totals.means import MeanTotals
from fedmore.totals.reconstruction import ReconstructionTotals
from fedmore.totals.regression import RegressionTotals

__all__ = [
    "BinaryTotals",
    "ClassTotals",
    "DetectionTotals",
    "Intervals",
    "MeanTotals",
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
    | DetectionTotals
    | MeanTotals,
    Field(discriminator="kind"),
]
TOTALS: TypeAdapter[Totals] = TypeAdapter(Totals)


def pool(parts: Iterable[Totals]) -> Totals:
    return reduce(add, parts)
