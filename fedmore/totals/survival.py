"""Totals of a model of the time to an event: Harrell's C-index, and Kaplan-Meier curves."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedmore.protocol.figures import Curve, Figures, Ranking
from fedmore.totals import bins
from fedmore.totals.base import Array, Counts, Totals
from fedmore.totals.intervals import around_mean, defined

TIMES = 200
CLASSES = ("censored", "event")

Steps = list[tuple[float, float]]
"""Times, and the share without an event by then."""

_ENDS = np.arange(1, TIMES + 1) / np.arange(TIMES, 0, -1)
"""Of the bins of time, in usual times. Half of them lie before it."""
_SCORE_EDGES = 0.2 * np.sinh(np.linspace(-4, 4, 159))
_SCORES = len(_SCORE_EDGES) + 1
_THIRDS = ("lowest third", "middle third", "highest third")


def time_unit(usual_time: float) -> float:
    """A power of two, so that the bins' ends say little of the data."""
    return 2.0 ** round(math.log2(usual_time)) if usual_time > 0 else 1.0


def time_bins(times: ArrayLike, unit: float) -> NDArray[np.intp]:
    return np.searchsorted(_ENDS[:-1], np.asarray(times, np.float64).ravel() / unit)


def kaplan_meier(
    censored: Array, events: Array, patients: Array, unit: float, fewest: int
) -> Steps:
    """From histograms over time. Each step holds the events of `fewest` patients."""
    if patients.sum() < fewest - 1e-6:
        return []
    at_risk = (censored + events)[::-1].cumsum()[::-1]
    left = np.cumprod(1 - np.divide(events, at_risk, out=np.zeros(TIMES), where=at_risk > 0))
    lasts = (run.stop - 1 for run in bins.merged(patients, fewest))
    return [(float(unit * _ENDS[last]), float(left[last])) for last in lasts]


def as_stairs(steps: Steps) -> Steps:
    levels = [1.0, *(share for _, share in steps)]
    corners = ((time, level) for n, (time, _) in enumerate(steps) for level in levels[n : n + 2])
    return [(0.0, 1.0), *corners]


@dataclass(frozen=True, eq=False)
class SurvivalTotals(Totals):
    kind = "survival"

    rows: Counts
    """For each class, by time and by score."""
    first_events: Counts
    """Likewise, with only one event of each patient."""
    people: Counts
    """The patients with a row of each class, and with any."""
    units: Array
    """The sum over the rows of the unit of the bins of time."""

    @classmethod
    def count(
        cls, scores: ArrayLike, times: ArrayLike, events: ArrayLike, usual_time: float
    ) -> Self:
        """A score is the logarithm of the hazard over a usual patient's."""
        unit, rows = time_unit(usual_time), np.zeros((2, TIMES, _SCORES), np.int64)
        happened = (np.asarray(events).ravel() > 0.5).astype(int)
        places = np.searchsorted(_SCORE_EDGES, np.asarray(scores, np.float64).ravel())
        np.add.at(rows, (happened, time_bins(times, unit), places), 1)
        return cls._of(rows, unit)

    @classmethod
    def _of(cls, rows: Counts, unit: float) -> Self:
        people = np.array([*rows.sum((1, 2)), rows.sum()])
        return cls(rows, rows[1], people, np.array([unit * people[-1]]))

    @property
    def samples(self) -> int:
        return int(self.rows.sum())

    @property
    def patients(self) -> int:
        return int(self.people[-1])

    def of_one_patient(self) -> Self:
        first = np.zeros_like(self.first_events)
        first.flat[np.flatnonzero(self.first_events)[:1]] = 1
        return replace(self, first_events=first, people=self.people.clip(max=1))

    def patients_by_class(self) -> dict[str, int]:
        return dict(zip(CLASSES, self.people.tolist(), strict=False))

    def without(self, classes: Collection[str]) -> Self:
        kept = np.array([name not in classes for name in CLASSES])
        return self._of(self.rows * kept[:, None, None], self._unit)

    def figures(self, min_samples: int = 1, min_cell: int = 1) -> Figures:
        index, variance = self._concordance()
        scores = {} if index is None else {"c_index": index, "loss": 1 - index}
        interval = around_mean(index, variance, self.people[1]) if index is not None else None
        return Figures(
            metrics={**scores, "samples": self.samples, "events": int(self.rows[1].sum())},
            ranking=Ranking(headline=("c_index",), better={"c_index": "higher", "loss": "lower"}),
            intervals=defined({"c_index": interval and (max(interval[0], 0), min(interval[1], 1))}),
            curves=self._curves(min_samples),
        )

    @property
    def _unit(self) -> float:
        return float(self.units[0] / max(self.samples, 1))

    def _concordance(self) -> tuple[float | None, float]:
        """A row that is censored in the bin of an event outlasts it. Other ties are no pair."""
        censored, events = self.rows.astype(np.float64)
        later = (censored + events)[::-1].cumsum(0)[::-1] - events
        earlier = np.stack([events.cumsum(0), events.cumsum(0) - events])
        # For one row in each cell: the pairs that it is in, and those that are in order.
        pairs = earlier.sum(-1, keepdims=True) * np.ones(_SCORES)
        in_order = pairs - earlier.cumsum(-1) + earlier / 2
        pairs[1] += later.sum(-1, keepdims=True)
        in_order[1] += later.cumsum(-1) - later / 2
        if not (twice := (self.rows * pairs).sum()):
            return None, 0
        index = float((self.rows * in_order).sum() / twice)
        variance = (self.rows * (in_order - index * pairs) ** 2).sum() / (twice / 2) ** 2
        return index, float(variance * self.samples / self.patients)

    def _curves(self, fewest: int) -> list[Curve]:
        by_score = self.rows.sum((0, 1))
        thirds = (3 * (by_score.cumsum() - by_score / 2) / max(self.samples, 1)).astype(int)
        planes, lines = np.array([*self.rows, self.first_events], np.float64), {}
        for name, chosen in (
            ("all", thirds >= 0),
            *((n, thirds == i) for i, n in enumerate(_THIRDS)),
        ):
            censored, events, patients = planes[..., chosen].sum(-1)
            if steps := kaplan_meier(censored, events, patients, self._unit, fewest):
                lines[name] = as_stairs(steps)
        end = max((line[-1][0] for line in lines.values()), default=0)
        title = "Kaplan-Meier: without an event, by predicted hazard"
        return [Curve(title=title, x_label="time", lines=lines, x_end=end)] if lines else []
