"""A report's tables, as cells that a page or a terminal can show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from coordinator.report.experiments import OWN, Experiment
from fedmore import metrics
from fedmore.status import FEDERATED, POOLED
from fedmore.totals import Totals

SHADES = 6

_MATRIX_KEY = "In a column, a stronger shade is better. A dash: not tried there."


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""
    shade: int = 0


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    key: str = ""


def cell(totals: Totals | None, name: str) -> Cell:
    """A metric, with its confidence interval."""
    if not totals or (value := metrics.flattened(totals.metrics()).get(name)) is None:
        return Cell("")
    ends = totals.intervals().get(name)
    return Cell(brief(value), " to ".join(map(brief, ends)) if ends else "")


def brief(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3f}" if 0.01 <= abs(value) < 10 or not value else f"{value:#.3g}".rstrip(".")


def leading(experiment: Experiment) -> list[str]:
    totals = experiment.overall()
    return metrics.headline(totals.metrics()) if totals else []


def comparison(experiments: Sequence[Experiment]) -> Iterator[Table]:
    if len(experiments) > 1 and (
        names := list(dict.fromkeys(n for e in experiments for n in leading(e)))
    ):
        rows = [
            [
                Cell(e.title),
                *(cell(e.overall(), name) for name in ("samples", *names)),
                Cell(e.data + e.coverage),
            ]
            for e in experiments
        ]
        yield Table("Side by side", ["", "samples", *names, "on"], rows)


def by_site(experiment: Experiment) -> Iterator[Table]:
    """Whether the federation's model is better for each site than its own."""
    results, names = experiment.results, leading(experiment)
    models = [model for model in (OWN, FEDERATED, POOLED) if model in results]
    outside = dict.fromkeys(experiment.outsiders, " (did not train)")
    scored = {
        site + outside.get(site, ""): {model: results[model].get(site) for model in models}
        for site in experiment.sites
    }
    scored["all sites"] = {model: experiment.overall(model) for model in models}
    if len(models) == 1:
        by_place = {place: totals[models[0]] for place, totals in scored.items()}
        yield plain_by_site(f"By site, on {experiment.data}", by_place, names)
    for name in names if len(models) > 1 else ():
        rows = [
            [
                Cell(place),
                cell(totals.get(FEDERATED), "samples"),
                *(cell(totals[m], name) for m in models),
            ]
            for place, totals in scored.items()
        ]
        yield Table(f"{name} by site, on {experiment.data}", ["site", "samples", *models], rows)


def plain_by_site(title: str, totals: Mapping[str, Totals | None], names: Sequence[str]) -> Table:
    rows = [[Cell(site), *(cell(t, n) for n in ("samples", *names))] for site, t in totals.items()]
    return Table(title, ["site", "samples", *names], rows)


def cross_site(experiment: Experiment) -> Iterator[Table]:
    """Each model at each site. A model that was not shared has only its own site's figure."""
    results = {model: at for model, at in experiment.results.items() if model != OWN}
    is_shared = any(len(results[model]) > 1 for model in results.keys() - {FEDERATED, POOLED})
    for name in leading(experiment) if is_shared else ():
        columns = [[results[model].get(site) for model in results] for site in experiment.sites]
        columns.append([experiment.overall(model) for model in results])
        cells = zip(*(_shaded(column, name) for column in columns), strict=True)
        rows = [[Cell(model), *row] for model, row in zip(results, cells, strict=True)]
        header = ["model", *experiment.sites, "all sites"]
        yield Table(f"{name} of each model at each site", header, rows, _MATRIX_KEY)


def keyed_metrics(totals: Totals) -> Iterator[Table]:
    """Such as those for each class, output or method."""
    for columns in metrics.tables(totals.metrics()):
        keys = dict.fromkeys(key for column in columns.values() for key in column)
        rows = [[Cell(key), *(cell(totals, f"{name}/{key}") for name in columns)] for key in keys]
        yield Table(_TITLES.get(next(iter(columns)), ""), ["", *columns], rows)


def confusion(names: Sequence[str], counts: Sequence[Sequence[int]]) -> Table:
    rows = [
        [Cell(name), *(Cell(f"{n:,}", shade=round(SHADES * n / max(sum(row), 1))) for n in row)]
        for name, row in zip(names, counts, strict=True)
    ]
    return Table("Confusion matrix: a row for each true class", ["", *names], rows)


_TITLES = {
    "band_samples": "Calibration, by predicted risk",
    "mape": "By output; MAPE is in percent",
    "match_rms_mm": "Error in matching a mass between views",
    "precision": "By class",
    "psnr_mean": "By method",
    "sensitivity": "Masses found, by false positives a volume",
}


def _shaded(column: Sequence[Totals | None], name: str) -> list[Cell]:
    values = [totals.metrics().get(name) if totals else None for totals in column]
    known = [value for value in values if value is not None]

    def shade(value: float) -> int:
        beaten = sum(metrics.is_better(name, value, other) for other in known)
        return round((SHADES - 2) * beaten / max(len(known) - 1, 1))

    return [
        Cell("-") if value is None else Cell(brief(value), shade=shade(value)) for value in values
    ]
