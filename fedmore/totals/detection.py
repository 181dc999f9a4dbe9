"""Totals of a detector, from which its free-response curve (FROC) follows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fedmore.protocol.figures import Curve, Figures, Intervals, Ranking
from fedmore.totals import bins, ratios
from fedmore.totals.base import Array, Totals
from fedmore.totals.intervals import around_mean, defined, wilson

BINS = 200
CURVES = {
    "strict": "model",
    "dbtex": "model, by DBTex's rule",
    "single_view": "without fusion",
    "blob": "blob filter",
    "threshold": "threshold",
}
"""The model under the two hit rules; then, under the strict one, without fusion and baselines."""
MATCHES = ("left_cc_to_mlo", "left_mlo_to_cc", "right_cc_to_mlo", "right_mlo_to_cc")
RATES = ("0.25", "0.5", "0.7", "1", "2", "3", "4")
"""False positives a volume, at which sensitivity is stated."""

_EACH_BIN = [slice(index, index + 1) for index in range(BINS)]


@dataclass(frozen=True, eq=False)
class DetectionTotals(Totals):
    kind = "detection"

    volumes: Array
    """A ratio for each curve, which counts them. A single image counts as one."""
    masses: Array
    """Likewise."""
    hits: Array
    """For each curve, a histogram of the best score on each mass."""
    false: Array
    weights: Array
    """The patients in each curve's bins."""
    ranked: Array
    """The volumes with masses, and their false positives: DBTex's ranking leaves out the others."""
    matches: Array
    """A ratio for each pair of views, of the squared error in mm."""

    @classmethod
    def count(
        cls,
        masses: int,
        judged: Mapping[str, tuple[Sequence[float], Sequence[float]]],
        match_errors_mm: Mapping[str, float] | None = None,
    ) -> Self:
        """One volume: for each curve, the scores of its hits and of its false positives."""
        errors, is_judged = match_errors_mm or {}, np.array([[curve in judged for curve in CURVES]])
        pairs = [list(map(_histogram, judged.get(curve, ((), ())))) for curve in CURVES]
        hits, false = np.swapaxes(pairs, 0, 1)
        return cls(
            volumes=ratios.of_patients(0 * is_judged, is_judged),
            masses=ratios.of_patients(0 * is_judged, masses * is_judged),
            hits=hits,
            false=false,
            weights=bins.as_one_patient(hits + false),
            ranked=np.array([1, *false[1]]) * bool(masses and "dbtex" in judged),
            matches=ratios.of_patients([[errors.get(name, np.nan) ** 2 for name in MATCHES]]),
        )

    @property
    def samples(self) -> int:
        return ratios.samples(self.volumes[0])

    @property
    def patients(self) -> int:
        return ratios.patients(self.volumes[0])

    def of_one_patient(self) -> Self:
        return replace(
            self,
            volumes=ratios.of_one_patient(self.volumes),
            masses=ratios.of_one_patient(self.masses),
            weights=bins.as_one_patient(self.weights),
            matches=ratios.of_one_patient(self.matches),
        )

    def patients_by_class(self) -> dict[str, int]:
        matches = zip(MATCHES, map(ratios.patients, self.matches), strict=True)
        return {"masses": ratios.patients(self.masses[0]), **dict(matches)}

    def without(self, classes: Collection[str]) -> Self:
        kept = "masses" not in classes
        return replace(
            self,
            masses=self.masses * kept,
            hits=self.hits * kept,
            weights=self.weights * (kept | (self.false > 0)),
            ranked=self.ranked * kept,
            matches=self.matches * [[name not in classes] for name in MATCHES],
        )

    def figures(self, min_samples: int = 1, min_cell: int = 1) -> Figures:
        scored = {n: i for i, n in enumerate(CURVES) if ratios.patients(self.masses[i])}
        curves = {name: self._curve(index, _EACH_BIN) for name, index in scored.items()}
        tables = {
            f"{name}_sensitivity".removeprefix("strict_"): {
                rate: _read_off(float(rate), *curve) for rate in RATES
            }
            for name, curve in curves.items()
        }
        leading = {}
        if "strict" in curves:
            mean = float(np.mean(list(tables["sensitivity"].values())))
            leading = {"mean_sensitivity": mean, "loss": 1 - mean}
        if "dbtex" in curves and self.ranked[0]:
            rates = bins.from_the_top(self.ranked[1:], _EACH_BIN) / self.ranked[0]
            found = [_read_off(rate, rates, curves["dbtex"][1]) for rate in (1, 2, 3, 4)]
            leading["dbtex_score"] = float(np.mean(found))
        if mean_squares := ratios.means(dict(zip(MATCHES, self.matches, strict=True))):
            tables["match_rms_mm"] = {name: max(v, 0) ** 0.5 for name, v in mean_squares.items()}
        counts = {"samples": self.samples, "masses": ratios.samples(self.masses[0])}
        return Figures(
            metrics={**leading, **counts, **tables},
            ranking=Ranking(
                headline=("mean_sensitivity",),
                better={"mean_sensitivity": "higher", "dbtex_score": "higher", "loss": "lower"},
            ),
            intervals=self._intervals(tables.get("sensitivity", {})),
            titles={
                "sensitivity": "Masses found, by false positives a volume",
                "match_rms_mm": "Error in matching a mass between views",
            },
            curves=[self._froc(scored, min_samples)] if scored else [],
        )

    def _curve(self, index: int, runs: list[slice]) -> tuple[Array, Array]:
        """False positives a volume, and sensitivity, as the threshold falls."""
        return (
            bins.from_the_top(self.false[index], runs) / ratios.samples(self.volumes[index]),
            bins.from_the_top(self.hits[index], runs) / ratios.samples(self.masses[index]),
        )

    def _froc(self, scored: Mapping[str, int], fewest: int) -> Curve:
        lines, end = {}, float(RATES[-1])
        for name, index in scored.items():
            weights = self.weights[index]
            runs = bins.merged(weights, fewest) if round(weights.sum()) >= fewest else []
            rates, found = self._curve(index, runs)
            points = zip(rates[rates <= end], found[rates <= end], strict=True)
            lines[CURVES[name]] = [*points, *[(end, _read_off(end, rates, found))] * bool(runs)]
        return Curve(
            title="FROC: masses found", x_label="false positives a volume", lines=lines, x_end=end
        )

    def _intervals(self, shares: Mapping[str, float]) -> Intervals:
        """Thresholds are taken as given, and a patient's masses as all found or all missed."""
        worth, values = ratios.fewest_independent(self.masses[0]), list(shares.values())
        found = {f"sensitivity/{rate}": wilson(share, worth) for rate, share in shares.items()}
        if any(values):
            # A mass that is found at one rate is found at every higher one.
            mean, square = float(np.mean(values)), np.minimum.outer(values, values).mean()
            if ends := around_mean(mean, (square - mean**2) / worth, worth):
                found["mean_sensitivity"] = max(ends[0], 0), min(ends[1], 1)
        return defined(found)


def _histogram(scores: Sequence[float]) -> Array:
    return np.histogram(np.clip(scores, 0, 1), BINS, (0, 1))[0].astype(np.float64)


def _read_off(rate: float, rates: Array, found: Array) -> float:
    """Linearly between points, from the top of a vertical step, and level after the last."""
    before = int(np.searchsorted(rates, rate, "right")) - 1
    return float(np.interp(rate, rates[before : before + 2], found[before : before + 2]))
