"""Totals of any scores that a task gives each sample, such as Dice's."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from fedmore.totals.base import Additive, Count, Metrics, Names, Sum
from fedmore.totals.intervals import Intervals, defined, of_mean


class MeanTotals(Additive):
    kind: Literal["means"] = "means"
    names: Names
    samples: Count = Field(ge=1)
    sums: list[Sum]
    squares: list[Sum]

    @model_validator(mode="after")
    def _covers_each_score(self) -> Self:
        if not len(self.names) == len(self.sums) == len(self.squares):
            raise ValueError("each score needs a sum and a sum of squares")
        return self

    @classmethod
    def count(cls, **scores: ArrayLike) -> Self:
        """Each score has a value for each sample."""
        if name := next((name for name in scores if not np.ndim(scores[name])), None):
            raise TypeError(f"{name} is one number, where a value for each sample is wanted")
        values = np.stack([np.asarray(score, np.float64).ravel() for score in scores.values()])
        return cls(
            names=tuple(scores),
            samples=values.shape[1],
            sums=values.sum(1).tolist(),
            squares=np.square(values).sum(1).tolist(),
        )

    def metrics(self) -> Metrics:
        means = {
            name: total / self.samples for name, total in zip(self.names, self.sums, strict=True)
        }
        return {**means, "samples": self.samples}

    def intervals(self) -> Intervals:
        parts = zip(self.names, self.sums, self.squares, strict=True)
        return defined(
            {name: of_mean(total, squares, self.samples) for name, total, squares in parts}
        )
