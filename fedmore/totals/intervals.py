"""95% confidence intervals from totals alone. They take the samples to be independent."""

import math

import numpy as np
from numpy.typing import NDArray

Interval = tuple[float, float]
Intervals = dict[str, Interval]
"""By a metric's name, or NAME/KEY for one that has a value for each of several keys."""

_Z = 1.959964


def wilson(successes: float, trials: float) -> Interval | None:
    if not 0 <= successes <= trials or not trials:
        return None
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def of_mean(total: float, squares: float, count: float) -> Interval | None:
    """By Student's t, from the first terms of its Cornish-Fisher expansion."""
    if count < 3 or squares <= 0:
        return None
    mean, freedom = total / count, count - 1
    t = _Z + 2.3723 / freedom + 2.8225 / freedom**2 + 2.556 / freedom**3 + 1.59 / freedom**4
    half = t * math.sqrt(max(squares - total * mean, 0) / freedom / count)
    return mean - half, mean + half


def of_correlation(correlation: float, count: int) -> Interval | None:
    """By Fisher's transformation."""
    if count < 4 or abs(correlation) >= 1:
        return None
    centre, half = math.atanh(correlation), _Z / math.sqrt(count - 3)
    return math.tanh(centre - half), math.tanh(centre + half)


def of_auc(negatives: NDArray[np.float64], positives: NDArray[np.float64]) -> Interval | None:
    """DeLong's variance from the two histograms, on the logit scale so that it stays in range."""
    counts = negatives.sum(), positives.sum()
    if min(counts) < 2:
        return None
    beaten = (negatives.cumsum() - negatives / 2) / counts[0]
    beating = 1 - (positives.cumsum() - positives / 2) / counts[1]
    auc = positives @ beaten / counts[1]
    if not 1e-9 < auc < 1 - 1e-9:
        return wilson(round(auc) * min(counts), min(counts))
    variance = sum(
        histogram @ (shares - auc) ** 2 / (count * (count - 1))
        for histogram, shares, count in zip(
            (negatives, positives), (beating, beaten), counts, strict=True
        )
    )
    centre, half = math.log(auc / (1 - auc)), _Z * math.sqrt(variance) / (auc * (1 - auc))
    return 1 / (1 + math.exp(half - centre)), 1 / (1 + math.exp(-half - centre))


def defined(intervals: dict[str, Interval | None]) -> Intervals:
    return {name: (float(ends[0]), float(ends[1])) for name, ends in intervals.items() if ends}
