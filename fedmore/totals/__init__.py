"""Evaluation totals: sums and fixed-bin histograms, which add across batches and sites.

They leave a site only sealed. Figures come from pooled totals, never from a mean of sites' figures.
"""

from collections.abc import Iterable
from functools import reduce
from operator import add

import numpy as np

from fedmore.totals.base import Array, Form, Totals
from fedmore.totals.binary import BinaryTotals, RiskTotals
from fedmore.totals.classes import ClassTotals
from fedmore.totals.detection import DetectionTotals
from fedmore.totals.means import MeanTotals
from fedmore.totals.reconstruction import ReconstructionTotals
from fedmore.totals.regression import RegressionTotals

__all__ = [
    "BinaryTotals",
    "ClassTotals",
    "DetectionTotals",
    "MeanTotals",
    "ReconstructionTotals",
    "RegressionTotals",
    "RiskTotals",
    "Totals",
]


def pool(parts: Iterable[Totals]) -> Totals:
    return reduce(add, parts)


def from_vector(form: Form, vector: Array) -> Totals:
    """The reverse of `Totals.vector`."""
    parts = np.split(vector, np.cumsum(form.sizes)[:-1])
    sums = {n: part.reshape(shape) for (n, shape), part in zip(form.shapes, parts, strict=True)}
    return Totals.kinds[form.kind](**dict(form.labels), **sums)
