"""Means over samples, with the sums that give their variance when patients have several samples.

A ratio is an array whose last axis holds six sums over patients. With t for a patient's total and n
for their number of samples, they are of t, n, 1 (where n is not 0), t², tn and n². The variance is
that of a ratio estimator in cluster sampling (Cochran 1977, chapter 9).
"""

import numpy as np
from numpy.typing import ArrayLike

from fedmore.protocol.figures import Interval
from fedmore.totals.base import Array
from fedmore.totals.intervals import around_mean, wilson

TOTAL, SAMPLES, PATIENTS = range(3)

_NO_SPREAD = 1e-12


def of_patients(totals: ArrayLike, samples: ArrayLike = 1) -> Array:
    """The first axis runs over patients. A total that is not finite counts as no sample."""
    t = np.asarray(totals, np.float64)
    t, n = (np.where(np.isfinite(t), x, 0.0) for x in (t, np.asarray(samples)))
    sums: Array = np.stack([t, n, n > 0, t * t, t * n, n * n], axis=-1).sum(0)
    return sums


def of_sums(total: ArrayLike, samples: ArrayLike, squares: ArrayLike) -> Array:
    """Where each sample is another patient's."""
    sums = np.broadcast_arrays(total, samples, samples, squares, total, samples)
    return np.stack(sums, axis=-1).astype(np.float64)


def of_shares(successes: ArrayLike, trials: ArrayLike) -> Array:
    return of_sums(successes, trials, successes)


def of_one_patient(ratios: Array) -> Array:
    return of_patients(ratios[None, ..., TOTAL], ratios[None, ..., SAMPLES])


def samples(ratio: Array) -> int:
    return round(float(ratio[SAMPLES]))


def patients(ratio: Array) -> int:
    return round(float(ratio[PATIENTS]))


def means(ratios: dict[str, Array], fewest: int = 1) -> dict[str, float]:
    """Of those that cover `fewest` patients."""
    return {n: float(r[TOTAL] / r[SAMPLES]) for n, r in ratios.items() if patients(r) >= fewest}


def variance(ratio: Array) -> float:
    """Of the mean, without the correction for few patients."""
    total, count, _, squares, products, count_squares = ratio
    mean = total / count
    return float(max(squares - 2 * mean * products + mean * mean * count_squares, 0) / count**2)


def fewest_independent(ratio: Array) -> float:
    """What the samples are worth if each patient's are all alike (Kish 1965)."""
    return float(ratio[SAMPLES] ** 2 / ratio[-1]) if patients(ratio) else 0.0


def independent(ratio: Array, variance_of_one: float) -> float:
    """How many independent samples would give as exact a mean."""
    least, spread = fewest_independent(ratio), variance(ratio) if patients(ratio) else 0
    if min(spread, variance_of_one) < _NO_SPREAD:
        return least
    return float(np.clip(variance_of_one / spread, least, ratio[SAMPLES]))


def mean_interval(ratio: Array) -> Interval | None:
    if (count := patients(ratio)) < 3 or ratio[3] <= 0:
        return None
    return around_mean(ratio[TOTAL] / ratio[SAMPLES], variance(ratio), count)


def share_interval(ratio: Array) -> Interval | None:
    if not patients(ratio):
        return None
    share = ratio[TOTAL] / ratio[SAMPLES]
    return wilson(share, independent(ratio, share * (1 - share)))
