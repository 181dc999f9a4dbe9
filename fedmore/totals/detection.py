"""Totals of a detector, from which its free-response curve (FROC) follows."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fedmore.totals.base import Additive, Count, Metrics, Sum, defined_ratios
from fedmore.totals.intervals import Intervals, defined, of_mean, wilson

BINS = 200
CURVES = ("strict", "dbtex", "single_view", "blob", "threshold")
"""The model under the two hit rules; then, under the strict one, without fusion and baselines."""
MATCHES = ("left_cc_to_mlo", "left_mlo_to_cc", "right_cc_to_mlo", "right_mlo_to_cc")
RATES = ("0.25", "0.5", "0.7", "1", "2", "3", "4")
"""False positives a volume, at which sensitivity is stated."""

_PerCurve = Field(min_length=len(CURVES), max_length=len(CURVES))
_PerMatch = Field(min_length=len(MATCHES), max_length=len(MATCHES))
_Histograms = Annotated[
    list[Annotated[list[Count], Field(min_length=BINS, max_length=BINS)]], _PerCurve
]


class DetectionTotals(Additive):
    kind: Literal["detection"] = "detection"
    volumes: Annotated[list[Count], _PerCurve]
    """For each curve. A single image counts as one."""
    masses: Annotated[list[Count], _PerCurve]
    hits: _Histograms
    """Of the best score on each mass."""
    false: _Histograms
    volumes_with_masses: Count
    false_with_masses: Annotated[list[Count], Field(min_length=BINS, max_length=BINS)]
    """Under DBTex's rule, whose ranking leaves out the other volumes."""
    matches: Annotated[list[Count], _PerMatch]
    match_square_mm: Annotated[list[Sum], _PerMatch]

    @classmethod
    def count(
        cls,
        masses: int,
        judged: Mapping[str, tuple[Sequence[float], Sequence[float]]],
        match_errors_mm: Mapping[str, float] | None = None,
    ) -> Self:
        """One volume: for each curve, the scores of its hits and of its false positives."""
        errors, ranked = match_errors_mm or {}, bool(masses and "dbtex" in judged)
        hits, false = zip(*(judged.get(curve, ((), ())) for curve in CURVES), strict=True)
        return cls(
            volumes=[int(curve in judged) for curve in CURVES],
            masses=[masses * (curve in judged) for curve in CURVES],
            hits=list(map(_histogram, hits)),
            false=list(map(_histogram, false)),
            volumes_with_masses=int(ranked),
            false_with_masses=_histogram(judged["dbtex"][1] if ranked else ()),
            matches=[int(name in errors) for name in MATCHES],
            match_square_mm=[errors.get(name, 0) ** 2 for name in MATCHES],
        )

    def curves(self) -> dict[str, tuple[NDArray[np.float64], NDArray[np.float64]]]:
        """False positives a volume, and sensitivity, as the threshold falls."""
        parts = zip(CURVES, self.false, self.volumes, self.hits, self.masses, strict=True)
        return {
            name: (_above(false) / volumes, _above(hits) / masses)
            for name, false, volumes, hits, masses in parts
            if volumes and masses
        }

    def metrics(self) -> Metrics:
        curves, headline = self.curves(), dict[str, float]()
        tables = {
            "sensitivity" if name == "strict" else f"{name}_sensitivity": {
                rate: _read_off(float(rate), *curve) for rate in RATES
            }
            for name, curve in curves.items()
        }
        if "strict" in curves:
            mean = float(np.mean(list(tables["sensitivity"].values())))
            headline = {"mean_sensitivity": mean, "loss": 1 - mean}
        if "dbtex" in curves and self.volumes_with_masses:
            curve = _above(self.false_with_masses) / self.volumes_with_masses, curves["dbtex"][1]
            headline["dbtex_score"] = float(np.mean([_read_off(n, *curve) for n in (1, 2, 3, 4)]))
        sums = zip(self.match_square_mm, self.matches, strict=True)
        if mean_squares := defined_ratios(dict(zip(MATCHES, sums, strict=True))):
            tables["match_rms_mm"] = {name: max(v, 0) ** 0.5 for name, v in mean_squares.items()}
        return {**headline, "samples": self.volumes[0], "masses": self.masses[0], **tables}

    def intervals(self) -> Intervals:
        """For the error in counting masses. The thresholds are taken as given."""
        rates, masses = self.metrics().get("sensitivity", {}), self.masses[0]
        found = {f"sensitivity/{r}": wilson(share * masses, masses) for r, share in rates.items()}
        if shares := list(rates.values()):
            # A mass that is found at one rate is found at every higher one.
            square = np.minimum.outer(shares, shares).mean()
            if ends := of_mean(float(np.mean(shares)) * masses, square * masses, masses):
                found["mean_sensitivity"] = max(ends[0], 0), min(ends[1], 1)
        return defined(found)


def _histogram(scores: Sequence[float]) -> list[int]:
    return [int(n) for n in np.histogram(np.clip(scores, 0, 1), BINS, (0, 1))[0]]


def _above(histogram: list[int]) -> NDArray[np.float64]:
    return np.cumsum([0.0, *reversed(histogram)])


def _read_off(rate: float, rates: NDArray[np.float64], found: NDArray[np.float64]) -> float:
    """Linearly between points, from the top of a vertical step, and level after the last."""
    before = int(np.searchsorted(rates, rate, "right")) - 1
    return float(np.interp(rate, rates[before : before + 2], found[before : before + 2]))
