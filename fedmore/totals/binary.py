"""Totals of a binary classifier."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from fedmore.totals.base import Additive, Count, Metrics, Sum, defined_ratios
from fedmore.totals.intervals import Intervals, defined, of_auc, wilson

BINS = 240
_EDGES = (np.arange(1, BINS) - BINS // 2) / 10
"""Logits from -11.9 to 11.9. Zero is an edge, so the confusion matrix is exact."""
_RISKS = 1 / (1 + np.exp(-(np.arange(BINS) + 0.5 - BINS // 2) / 10))
"""The probability at the middle of each bin, within 0.013 of any other in it."""

Histogram = Annotated[list[Count], Field(min_length=BINS, max_length=BINS)]


class _Histograms(Additive):
    """Of the logits, one for each true class."""

    negatives: Histogram
    positives: Histogram
    loss_sum: Sum

    @classmethod
    def count(cls, logits: ArrayLike, targets: ArrayLike) -> Self:
        scores = np.asarray(logits, np.float64).ravel()
        positive = np.asarray(targets).ravel() > 0.5
        bins = np.searchsorted(_EDGES, scores)
        return cls(
            negatives=np.bincount(bins[~positive], minlength=BINS).tolist(),
            positives=np.bincount(bins[positive], minlength=BINS).tolist(),
            loss_sum=np.logaddexp(0, np.where(positive, -scores, scores)).sum(),
        )

    def metrics(self) -> Metrics:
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
        return {**defined_ratios(ratios), "samples": int(samples)}

    def intervals(self) -> Intervals:
        (cleared, alarms), (missed, found) = self.confusion()
        return defined(
            {
                "accuracy": wilson(cleared + found, cleared + alarms + missed + found),
                "auc": of_auc(np.array(self.negatives, float), np.array(self.positives, float)),
                "sensitivity": wilson(found, missed + found),
                "specificity": wilson(cleared, cleared + alarms),
            }
        )

    def confusion(self) -> list[list[int]]:
        """A row for each true class, and a column for each predicted one."""
        return [
            [sum(h[: BINS // 2]), sum(h[BINS // 2 :])] for h in (self.negatives, self.positives)
        ]


class BinaryTotals(_Histograms):
    kind: Literal["binary"] = "binary"


class RiskTotals(_Histograms):
    """For a model whose probabilities are used as such, so that calibration matters."""

    kind: Literal["risk"] = "risk"

    def metrics(self) -> Metrics:
        events = np.array(self.positives, float)
        cases = events + self.negatives
        band = (_RISKS * 10).astype(int)
        sizes, observed, expected = (np.bincount(band, n) for n in (cases, events, cases * _RISKS))
        ratios = {
            "brier": (events @ (1 - _RISKS) ** 2 + (cases - events) @ _RISKS**2, cases.sum()),
            "calibration_error": (np.abs(observed - expected).sum(), cases.sum()),
            "observed_to_expected": (observed.sum(), expected.sum()),
        }
        bands = {f"{10 * i}-{10 * i + 10}%": i for i in np.flatnonzero(sizes)}
        return {
            **super().metrics(),
            **defined_ratios(ratios),
            "band_samples": {name: int(sizes[i]) for name, i in bands.items()},
            "band_predicted": {name: float(expected[i] / sizes[i]) for name, i in bands.items()},
            "band_observed": {name: float(observed[i] / sizes[i]) for name, i in bands.items()},
        }
