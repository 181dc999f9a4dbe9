"""Evaluation totals: sums and fixed-bin histograms, which add across batches and sites.

Metrics are worked out from the pooled totals, never averaged from the sites' own metrics.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeInt

from fedmore.validation import Strict

Metrics = dict[str, Any]

BINS = 240
_EDGES = (np.arange(1, BINS) - BINS // 2) / 10
"""Logits from -11.9 to 11.9. Zero is an edge, so the confusion matrix is exact."""

Histogram = Annotated[tuple[NonNegativeInt, ...], Field(min_length=BINS, max_length=BINS)]


class BinaryTotals(Strict):
    """Histograms of a binary classifier's logits, one for each true class."""

    kind: Literal["binary"] = "binary"
    negatives: Histogram
    positives: Histogram
    loss_sum: float = Field(ge=0)

    @classmethod
    def count(cls, logits: ArrayLike, targets: ArrayLike) -> Self:
        scores = np.asarray(logits, np.float64).ravel()
        positive = np.asarray(targets).ravel() > 0.5
        bins = np.searchsorted(_EDGES, scores)
        return cls(
            negatives=tuple(np.bincount(bins[~positive], minlength=BINS).tolist()),
            positives=tuple(np.bincount(bins[positive], minlength=BINS).tolist()),
            loss_sum=np.logaddexp(0, np.where(positive, -scores, scores)).sum(),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(
            negatives=tuple(map(sum, zip(self.negatives, other.negatives, strict=True))),
            positives=tuple(map(sum, zip(self.positives, other.positives, strict=True))),
            loss_sum=self.loss_sum + other.loss_sum,
        )

    def metrics(self) -> Metrics:
        """Those that the samples define: AUC, for one, needs both classes."""
        negatives, positives = np.array(self.negatives, float), np.array(self.positives, float)
        cleared, found = negatives[: BINS // 2].sum(), positives[BINS // 2 :].sum()
        samples = negatives.sum() + positives.sum()
        # A pair that shares a bin counts as a tie.
        pairs_in_order = positives @ (negatives.cumsum() - negatives / 2)
        ratios = {
            "accuracy": (cleared + found, samples),
            "auc": (pairs_in_order, negatives.sum() * positives.sum()),
            "sensitivity": (found, positives.sum()),
            "specificity": (cleared, negatives.sum()),
            "loss": (self.loss_sum, samples),
        }
        defined = {name: float(top / bottom) for name, (top, bottom) in ratios.items() if bottom}
        return defined | {"samples": int(samples)}


Totals = BinaryTotals
"""Every kind of totals that the coordinator can pool."""


def pool(parts: Iterable[Totals]) -> Totals:
    return reduce(lambda total, part: total + part, parts)
