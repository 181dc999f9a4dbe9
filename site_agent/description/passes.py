"""A site's part in each of a description's sums, and what it makes of them in the end."""

from collections.abc import Sequence

import numpy as np

from fedmore.protocol.description import ColumnFigures, Oddity, PooledFigures
from fedmore.totals.survival import TIMES, kaplan_meier, time_bins, time_unit
from site_agent.description.columns import Categories, Numbers, Sums
from site_agent.description.links import Links
from site_agent.policy.describing import PATIENT, thinned, weights_of
from site_agent.seal.receipt import Thresholds
from tasks.measurements import Categorical, Measurements

_EVERYONE = "all"


class Passes:
    def __init__(self, found: Measurements, patients: Sequence[str], rules: Thresholds) -> None:
        self._weights = weights = weights_of(patients)
        self._found = found = thinned(found, weights, rules)
        self._links = Links(found, weights)
        self._columns = {
            name: Categories(own, weights)
            if isinstance(own, Categorical)
            else Numbers(own, weights)
            for name, own in found.columns.items()
        }

    def sums(self, earlier: Sequence[Sums]) -> Sums:
        """What this site adds to the sum that follows those."""
        found = {
            f"{part} of {name}": array
            for name, column in self._columns.items()
            for part, array in column.sums(_of(name, earlier)).items()
        }
        found["patients"] = self._weights.sum(keepdims=True)
        if not earlier:
            return found | {"links": self._links.votes()}
        is_due = self._found.time and len(earlier) == 1
        return found | ({"times": self._times(earlier)} if is_due else {})

    def figures(self, sums: Sequence[Sums], rules: Thresholds) -> PooledFigures:
        """Unrounded."""
        everyone, outcomes = int(sums[0]["patients"][0]), self._found.outcomes
        each = {n: c.figures(_of(n, sums), everyone, rules) for n, c in self._columns.items()}
        curves = zip(self._groups(), sums[1].get("times", np.zeros(0)) / PATIENT, strict=False)
        return PooledFigures(
            patients=round(everyone / PATIENT),
            outcomes={name: self._with_rate(each[name]) for name in outcomes},
            columns={name: figures for name, figures in each.items() if name not in outcomes},
            survival={
                name: steps
                for name, (censored, events) in curves
                if (
                    steps := kaplan_meier(
                        censored, events, events, self._unit(sums), rules.min_samples
                    )
                )
            },
        )

    def oddities(self, sums: Sequence[Sums]) -> list[Oddity]:
        each = ((name, column.oddity(_of(name, sums))) for name, column in self._columns.items())
        reasons = {name: reason for name, reason in each if reason}
        for name in self._links.reversed_columns(sums[0]["links"]):
            reasons[name] = "scale" if reasons.get(name) == "scale" else "sign"
        return [Oddity(column=name, reason=reason) for name, reason in reasons.items()]

    def _with_rate(self, figures: ColumnFigures) -> ColumnFigures:
        if not (self._found.positive and figures.categories):
            return figures
        shares = (
            c.share for value, c in figures.categories.items() if value in self._found.positive
        )
        return figures.model_copy(update={"rate": min(sum(shares, 0.0), 1.0)})

    def _groups(self) -> dict[str, np.ndarray]:
        groups = {_EVERYONE: np.ones(len(self._weights), bool)}
        if isinstance(column := self._found.columns.get(self._found.curves_by), Categorical):
            name = self._found.curves_by
            groups |= {f"{name} {v}"[-80:]: column.codes == n for n, v in enumerate(column.values)}
        return groups

    def _times(self, earlier: Sequence[Sums]) -> np.ndarray:
        """For each group: the censored and the events, by time."""
        times, events = map(self._found.as_number, (self._found.time, self._found.outcomes[0]))
        places = time_bins(times, self._unit(earlier)) + TIMES * (events > 0)
        each = (rows & ~np.isnan(times + events) for rows in self._groups().values())
        counts = [np.bincount(places[rows], self._weights[rows], 2 * TIMES) for rows in each]
        return np.array(counts, np.int64).reshape(-1, 2, TIMES)

    def _unit(self, sums: Sequence[Sums]) -> float:
        (first,) = _of(self._found.time, sums[:1])
        return time_unit(first["moments"][0] * PATIENT / max(first["counts"].sum(), 1))


def _of(column: str, sums: Sequence[Sums]) -> list[Sums]:
    parts = ("counts", "shares", "moments", "histograms")
    return [{p: each[name] for p in parts if (name := f"{p} of {column}") in each} for each in sums]
