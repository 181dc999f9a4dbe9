"""Totals of a classifier with several classes."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from fedmore.totals.base import Additive, Count, Metrics, Names, Sum, defined_ratios
from fedmore.totals.intervals import Intervals, defined, wilson


class ClassTotals(Additive):
    kind: Literal["classes"] = "classes"
    names: Names
    confusion: list[list[Count]]
    """A row for each true class, and a column for each predicted one."""
    loss_sum: Sum

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        if {len(self.confusion), *map(len, self.confusion)} != {len(self.names)}:
            raise ValueError("the confusion matrix needs a row and a column for each class")
        return self

    @classmethod
    def count(cls, names: Sequence[str], logits: ArrayLike, classes: ArrayLike) -> Self:
        scores, truth = np.asarray(logits, np.float64), np.asarray(classes)
        confusion = np.zeros((len(names), len(names)), int)
        np.add.at(confusion, (truth, scores.argmax(1)), 1)
        losses = np.logaddexp.reduce(scores, 1) - scores[np.arange(len(truth)), truth]
        return cls(names=tuple(names), confusion=confusion.tolist(), loss_sum=losses.sum())

    def metrics(self) -> Metrics:
        confusion = np.array(self.confusion)
        right, true, predicted = confusion.diagonal(), confusion.sum(1), confusion.sum(0)

        def by_class(wholes: ArrayLike) -> dict[str, float]:
            pairs = zip(right, np.asarray(wholes), strict=True)
            return defined_ratios(dict(zip(self.names, pairs, strict=True)))

        overall = {"accuracy": (right.sum(), true.sum()), "loss": (self.loss_sum, true.sum())}
        return {
            **defined_ratios(overall),
            "samples": int(true.sum()),
            "precision": by_class(predicted),
            "recall": by_class(true),
            "f1": by_class((true + predicted) / 2),
            "confusion": self.confusion,
        }

    def intervals(self) -> Intervals:
        confusion = np.array(self.confusion)
        found = {"accuracy": wilson(confusion.trace(), confusion.sum())}
        for index, name in enumerate(self.names):
            found[f"precision/{name}"] = wilson(confusion[index, index], confusion[:, index].sum())
            found[f"recall/{name}"] = wilson(confusion[index, index], confusion[index].sum())
        return defined(found)
