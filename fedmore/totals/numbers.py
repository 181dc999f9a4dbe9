"""Totals of a model that predicts one number."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fedmore.protocol.figures import Figures, Ranking
from fedmore.totals import ratios
from fedmore.totals.base import Array, Totals
from fedmore.totals.intervals import defined

_NO_SPREAD = 1e-12


@dataclass(frozen=True, eq=False)
class NumberTotals(Totals):
    kind = "numbers"

    errors: Array
    """A ratio of their sizes."""
    sums: Array
    """Of the squared errors, the true values and their squares."""

    @classmethod
    def count(cls, predicted: ArrayLike, true: ArrayLike) -> Self:
        x, y = (np.asarray(each, np.float64).ravel() for each in (predicted, true))
        return cls(ratios.of_patients(abs(x - y)), np.array([(x - y) @ (x - y), y.sum(), y @ y]))

    @property
    def samples(self) -> int:
        return ratios.samples(self.errors)

    @property
    def patients(self) -> int:
        return ratios.patients(self.errors)

    def of_one_patient(self) -> Self:
        return replace(self, errors=ratios.of_one_patient(self.errors))

    def figures(self, min_samples: int = 1, min_cell: int = 1) -> Figures:
        loss, mean, square = (self.sums / self.samples).tolist()
        variance = square - mean**2
        explained = {"r2": 1 - loss / variance} if variance > _NO_SPREAD * square else {}
        errors = {"rmse": math.sqrt(loss), **ratios.means({"mae": self.errors}), "loss": loss}
        return Figures(
            metrics={**explained, **errors, "samples": self.samples},
            ranking=Ranking(
                headline=("r2", "mae"), better={"r2": "higher", **dict.fromkeys(errors, "lower")}
            ),
            intervals=defined({"mae": ratios.mean_interval(self.errors)}),
        )
