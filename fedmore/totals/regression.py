"""Totals of a model with positive, real outputs."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from fedmore.totals.base import Additive, Count, Metrics, Names, Sum, defined_ratios
from fedmore.totals.intervals import Intervals, defined, of_correlation, of_mean

_NO_SPREAD = 1e-12
"""A variance below this share of the mean square is round-off."""


class RegressionTotals(Additive):
    kind: Literal["regression"] = "regression"
    names: Names
    samples: Count = Field(ge=1)
    sums: list[list[Sum]]
    """For each output: of x, y, x², y², xy and |x - y| / y, where y is true and x predicted."""
    loss_sum: Sum
    mape_squares: Sum = 0
    """Of each sample's error in percent, averaged over the outputs."""

    @model_validator(mode="after")
    def _covers_each_output(self) -> Self:
        if [len(row) for row in self.sums] != [6] * len(self.names):
            raise ValueError("each output needs six sums")
        return self

    @classmethod
    def count(
        cls, names: Sequence[str], predicted: ArrayLike, true: ArrayLike, loss: float
    ) -> Self:
        x, y = np.asarray(predicted, np.float64), np.asarray(true, np.float64)
        sums = np.stack([x, y, x * x, y * y, x * y, np.abs(x - y) / y], axis=-1).sum(0)
        squares = np.square(100 * (np.abs(x - y) / y).mean(1)).sum()
        return cls(
            names=tuple(names),
            samples=len(y),
            sums=sums.tolist(),
            loss_sum=loss * len(y),
            mape_squares=squares,
        )

    def metrics(self) -> Metrics:
        x, y, xx, yy, xy, error = np.array(self.sums).T / self.samples
        varies = (xx - x * x > _NO_SPREAD * xx) & (yy - y * y > _NO_SPREAD * yy)
        spreads = np.sqrt(np.abs(xx - x * x)) * np.sqrt(np.abs(yy - y * y)) * varies
        correlations = zip(xy - x * y, spreads, strict=True)
        return {
            "mean_mape": float(100 * error.mean()),
            "loss": self.loss_sum / self.samples,
            "samples": self.samples,
            "mape": dict(zip(self.names, (100 * error).tolist(), strict=True)),
            "pearson": defined_ratios(dict(zip(self.names, correlations, strict=True))),
        }

    def intervals(self) -> Intervals:
        metrics = self.metrics()
        found = {
            f"pearson/{n}": of_correlation(r, self.samples) for n, r in metrics["pearson"].items()
        }
        mape = of_mean(metrics["mean_mape"] * self.samples, self.mape_squares, self.samples)
        return defined({"mean_mape": mape, **found})
