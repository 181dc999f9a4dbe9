"""What is drawn of rounds, and of a model's figures."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

from fedmore.protocol.figures import Figures, scores
from fedmore.protocol.status import RoundReport
from fedmore.report import tables
from fedmore.report.charts import Chart, Points, line_chart
from fedmore.report.experiments import Experiment


def learning_curves(experiments: Sequence[Experiment]) -> Iterator[Chart]:
    records = [record for experiment in experiments for record in experiment.records]
    leading = (name for record in records for name in record.status.ranking.headline)
    labels = {
        (row.validation_coverage.label, *row.validation_coverage.sites)
        for record in records
        for row in record.rounds
        if row.validation and row.validation_coverage
    }
    sites = labels.pop()[0] if len(labels) == 1 else "differing sites"
    data = "synthetic validation" if any(e.synthetic for e in experiments) else "validation"
    for name in dict.fromkeys([*leading, "loss"]):
        series = {
            e.title: points
            for e in experiments
            if (points := _by_round(e, lambda row: scores(row.validation or {}).get(name)))  # noqa: B023
        }
        if series:
            yield line_chart(f"{data} {name}, from {sites}", "round", series)


def costs(experiment: Experiment) -> Iterator[Chart]:
    if seconds := _by_round(experiment, lambda row: row.seconds):
        yield line_chart("Seconds a round", "round", {"": seconds}, from_zero=True)
        unit, size = ("MB", 1e6) if _largest(experiment) > 1e6 else ("kB", 1e3)
        uploads = _by_round(experiment, lambda row: row.upload_bytes / size)
        yield line_chart(f"Upload a round, in {unit}", "round", {"": uploads}, from_zero=True)


def in_detail(figures: Figures) -> Iterator[Chart | tables.Table]:
    if figures.confusion:
        yield tables.confusion(figures.confusion)
    for curve in figures.curves:
        spans = (0, curve.x_end), (0, 1)
        yield line_chart(
            curve.title, curve.x_label, curve.lines, *spans, diagonal=curve.has_diagonal
        )
    yield from tables.keyed_metrics(figures)


def _largest(experiment: Experiment) -> int:
    return max(row.upload_bytes for record in experiment.records for row in record.rounds)


def _by_round(experiment: Experiment, value: Callable[[RoundReport], float | None]) -> Points:
    """Averaged over the folds."""
    values = defaultdict(list)
    for row in (row for record in experiment.records for row in record.rounds):
        if (found := value(row)) is not None:
            values[row.round].append(found)
    return [(number, fmean(values[number])) for number in sorted(values)]
