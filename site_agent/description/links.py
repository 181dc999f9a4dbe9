"""Whether a site's columns go with the outcome in the direction that the other sites' do."""

from collections.abc import Iterator

import numpy as np
from scipy.stats import rankdata

from fedmore.totals.base import Array, Counts
from site_agent.policy.describing import PATIENT
from tasks.measurements import Categorical, Measurements

_FEWEST_OF_A_CLASS = 5
_OWN_SAY = 0.75
"""Less than another site's, so that of two sites that differ, both are told."""
_SURE_OF_THE_OUTCOME, _SURE_OF_A_COLUMN = 3.0, 3.5
"""In standard errors."""
_WEAKEST = 0.1


class Links:
    """A rank correlation for each number, and for each category of the other columns."""

    def __init__(self, measurements: Measurements, weights: Counts) -> None:
        self._outcome = measurements.outcomes[0] if measurements.outcomes else ""
        outcome = measurements.as_number(self._outcome) if self._outcome else np.zeros(len(weights))
        found = [(n, _link(x, outcome, weights / PATIENT)) for n, x in _predictors(measurements)]
        self._names = np.array([name for name, _ in found])
        self._correlations, self._scores = np.reshape([link for _, link in found], (-1, 2)).T

    def votes(self) -> Counts:
        """From -1 to 1, and near 0 where this site cannot tell."""
        return np.asarray((np.tanh(self._scores / 2) * PATIENT).round(), np.int64)

    def reversed_columns(self, votes: Counts) -> list[str]:
        """If most links are the wrong way round, it is the outcome that is."""
        usual = (votes - (1 - _OWN_SAY) * self.votes()) / PATIENT
        is_inverted = self._scores @ usual < -_SURE_OF_THE_OUTCOME * np.linalg.norm(usual)
        against = self._scores * np.sign(usual) * (1 if is_inverted else -1)
        is_odd = (against > _SURE_OF_A_COLUMN) & (abs(self._correlations) > _WEAKEST)
        is_odd &= abs(usual) > 0.5
        # One strong column that is reversed must not pass for the outcome.
        opposed = set(self._names[self._scores * np.sign(usual) < -2].tolist())
        if is_inverted and len(opposed) == 1 and len(set(self._names.tolist())) > 1:
            return sorted(opposed)
        return [self._outcome] if is_inverted else sorted(set(self._names[is_odd].tolist()))


def _predictors(measurements: Measurements) -> Iterator[tuple[str, Array]]:
    for name, column in measurements.columns.items():
        if name in measurements.outcomes:
            continue
        if not isinstance(column, Categorical):
            yield name, column
            continue
        # The second of two says no more than the first.
        for code in range(len(column.values) - (len(column.values) == 2)):
            yield name, np.where(column.codes < 0, np.nan, column.codes == code)


def _link(values: Array, outcome: Array, weights: Array) -> tuple[float, float]:
    """The correlation, and how many standard errors it is."""
    both = ~np.isnan(values + outcome)
    pairs, weights = np.array([values[both], outcome[both]]), weights[both]
    if not both.any() or any(
        min(weights[row > row.min()].sum(), weights[row < row.max()].sum()) < _FEWEST_OF_A_CLASS
        for row in pairs
    ):
        return 0, 0
    covariance = np.cov(rankdata(pairs, axis=1), aweights=weights)
    correlation = covariance[0, 1] / np.sqrt(covariance.diagonal().prod())
    return correlation, correlation * np.sqrt(weights.sum() - 1)
