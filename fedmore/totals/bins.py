"""Bins of a curve, merged so that none is about a few patients."""

import numpy as np

from fedmore.totals.base import Array

_ROUND_OFF = 1e-6


def as_one_patient(weights: Array) -> Array:
    """A patient weighs 1 over all bins, so a bin of weight n holds n patients or more."""
    whole = weights.sum(-1, keepdims=True)
    shares: Array = np.divide(weights, whole, out=np.zeros_like(weights), where=whole > 0)
    return shares


def merged(weights: Array, fewest: int) -> list[slice]:
    """Runs of neighbours that each hold `fewest` patients. What is left over joins the last."""
    runs: list[slice] = []
    start, held = None, 0.0
    for index in map(int, np.flatnonzero(weights)):
        start, held = index if start is None else start, held + weights[index]
        if held >= fewest - _ROUND_OFF or fewest == 1:
            runs.append(slice(start, index + 1))
            start, held = None, 0.0
    if start is not None:
        runs.append(slice(runs.pop().start if runs else start, index + 1))
    return runs


def from_the_top(histogram: Array, runs: list[slice]) -> Array:
    """How many lie above a threshold that falls from run to run."""
    return np.cumsum([0.0, *(histogram[run].sum() for run in reversed(runs))])
