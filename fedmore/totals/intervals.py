"""95% confidence intervals. Their counts are of patients, or of what the samples are worth."""

import math
from collections.abc import Sequence

from fedmore.protocol.figures import Interval, Intervals
from fedmore.totals.base import Array

_Z = 1.959964


def wilson(share: float, trials: float) -> Interval | None:
    if not 0 <= share <= 1 or not trials:
        return None
    centre = (share * trials + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(share * (1 - share) * trials + _Z**2 / 4) / (trials + _Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def around_mean(mean: float, variance: float, count: float) -> Interval | None:
    """By Student's t, from the first terms of its Cornish-Fisher expansion."""
    if count < 3:
        return None
    freedom = count - 1
    t = _Z + 2.3723 / freedom + 2.8225 / freedom**2 + 2.556 / freedom**3 + 1.59 / freedom**4
    half = t * math.sqrt(max(variance, 0) * count / freedom)
    return mean - half, mean + half


def of_correlation(correlation: float, count: float) -> Interval | None:
    """By Fisher's transformation."""
    if count < 4 or abs(correlation) >= 1:
        return None
    centre, half = math.atanh(correlation), _Z / math.sqrt(count - 3)
    return math.tanh(centre - half), math.tanh(centre + half)


def of_auc(histograms: Array, worth: Sequence[float]) -> Interval | None:
    """DeLong's variance, on the logit scale so that it stays in range.

    `worth` is the number of independent samples that each class's are worth.
    """
    if min(worth) < 2:
        return None
    negatives, positives = histograms / histograms.sum(1, keepdims=True)
    beaten = negatives.cumsum() - negatives / 2
    beating = 1 - (positives.cumsum() - positives / 2)
    auc = positives @ beaten
    if not 1e-9 < auc < 1 - 1e-9:
        return wilson(round(auc), min(worth))
    variance = negatives @ (beating - auc) ** 2 / (worth[0] - 1)
    variance += positives @ (beaten - auc) ** 2 / (worth[1] - 1)
    centre, half = math.log(auc / (1 - auc)), _Z * math.sqrt(variance) / (auc * (1 - auc))
    return 1 / (1 + math.exp(half - centre)), 1 / (1 + math.exp(-half - centre))


def defined(intervals: dict[str, Interval | None]) -> Intervals:
    return {name: (float(ends[0]), float(ends[1])) for name, ends in intervals.items() if ends}
