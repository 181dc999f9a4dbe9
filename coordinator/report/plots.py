"""What is drawn of rounds, and of each kind of totals."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import numpy as np

from coordinator.report import tables
from coordinator.report.charts import Chart, Points, line_chart
from coordinator.report.experiments import Experiment
from fedmore.metrics import headline
from fedmore.status import RoundReport
from fedmore.totals import BinaryTotals, ClassTotals, DetectionTotals, RiskTotals, Totals

_UNIT = (0.0, 1.0)
_MOST_FALSE_POSITIVES = 4.0
_CURVE_NAMES = {
    "strict": "model",
    "dbtex": "model, by DBTex's rule",
    "single_view": "without fusion",
    "blob": "blob filter",
}


def learning_curves(experiments: Sequence[Experiment]) -> Iterator[Chart]:
    scored = [
        row.validation for e in experiments for r in e.records for row in r.rounds if row.validation
    ]
    data = "synthetic validation" if any(e.synthetic for e in experiments) else "validation"
    for name in dict.fromkeys([*headline(scored[-1]), "loss"] if scored else []):
        series = {
            e.title: points
            for e in experiments
            if (points := _by_round(e, lambda row: (row.validation or {}).get(name)))  # noqa: B023
        }
        if series:
            yield line_chart(f"{data} {name}", "round", series)


def costs(experiment: Experiment) -> Iterator[Chart]:
    if seconds := _by_round(experiment, lambda row: row.seconds):
        yield line_chart("Seconds a round", "round", {"": seconds}, from_zero=True)
        unit, size = ("MB", 1e6) if _largest(experiment) > 1e6 else ("kB", 1e3)
        uploads = _by_round(experiment, lambda row: row.upload_bytes / size)
        yield line_chart(f"Upload a round, in {unit}", "round", {"": uploads}, from_zero=True)


def of_totals(totals: Totals) -> Iterator[Chart | tables.Table]:
    if isinstance(totals, BinaryTotals | RiskTotals):
        yield tables.confusion(("negative", "positive"), totals.confusion())
        if any(totals.negatives) and any(totals.positives):
            rates = (
                np.cumsum([0, *h[::-1]]) / sum(h) for h in (totals.negatives, totals.positives)
            )
            roc = {"": list(dict.fromkeys(zip(*rates, strict=True)))}
            yield line_chart(
                "ROC: sensitivity", "1 - specificity", roc, _UNIT, _UNIT, diagonal=True
            )
    if isinstance(totals, RiskTotals):
        bands = totals.metrics()
        curve = list(
            zip(bands["band_predicted"].values(), bands["band_observed"].values(), strict=True)
        )
        yield line_chart(
            "Calibration: observed risk", "predicted risk", {"": curve}, _UNIT, _UNIT, diagonal=True
        )
    if isinstance(totals, ClassTotals):
        yield tables.confusion(totals.names, totals.confusion)
    if isinstance(totals, DetectionTotals) and (curves := totals.curves()):
        series = {
            _CURVE_NAMES.get(name, name): _up_to_the_limit(*curve) for name, curve in curves.items()
        }
        span = 0, _MOST_FALSE_POSITIVES
        yield line_chart("FROC: masses found", "false positives a volume", series, span, _UNIT)
    yield from tables.keyed_metrics(totals)


def _largest(experiment: Experiment) -> int:
    return max(row.upload_bytes for record in experiment.records for row in record.rounds)


def _by_round(experiment: Experiment, value: Callable[[RoundReport], float | None]) -> Points:
    """Averaged over the folds."""
    values = defaultdict(list)
    for row in (row for record in experiment.records for row in record.rounds):
        if (found := value(row)) is not None:
            values[row.round].append(found)
    return [(number, fmean(values[number])) for number in sorted(values)]


def _up_to_the_limit(rates: np.ndarray, found: np.ndarray) -> Points:
    within = rates <= _MOST_FALSE_POSITIVES
    end = _MOST_FALSE_POSITIVES, float(np.interp(_MOST_FALSE_POSITIVES, rates, found))
    return [*dict.fromkeys(zip(rates[within], found[within], strict=True)), end]
