"""A report's tables, as cells that a page or a terminal can show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fedmore.protocol import figures as shown
from fedmore.protocol.figures import Confusion, Figures
from fedmore.protocol.status import FEDERATED, OWN, POOLED
from fedmore.report.experiments import Experiment

SHADES = 6

_LETTERS_A_LINE = 88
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


def narrow(table: Table) -> Iterator[Table]:
    """In pieces that fit the width of a sheet of paper, each with the first column."""
    widths = [max(map(len, name.split() or [""])) for name in table.header]
    for row in table.rows:
        widths = [max(w, len(c.text), len(c.note) // 2) for w, c in zip(widths, row, strict=True)]
    pieces = [list[int]()]
    for index in range(1, len(widths)):
        if pieces[-1] and sum(widths[n] + 2 for n in (0, *pieces[-1], index)) > _LETTERS_A_LINE:
            pieces.append([])
        pieces[-1].append(index)
    for number, piece in enumerate(pieces, 1):
        yield Table(
            table.title + f" ({number} of {len(pieces)})" * (len(pieces) > 1),
            [table.header[n] for n in (0, *piece)],
            [[row[n] for n in (0, *piece)] for row in table.rows],
            table.key,
        )


def cell(figures: Figures | None, name: str) -> Cell:
    """A metric, with its confidence interval or its spread over folds."""
    if not figures or (value := shown.flattened(figures.metrics).get(name)) is None:
        return Cell("")
    if name in figures.spreads:
        return Cell(brief(value), f"± {brief(figures.spreads[name])}")
    return Cell(brief(value), " to ".join(map(brief, figures.intervals.get(name, ()))))


def brief(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3f}" if 0.1 <= abs(value) < 1 or not value else f"{value:#.3g}".rstrip(".")


def leading(experiment: Experiment) -> list[str]:
    figures = experiment.overall()
    return figures.headline if figures else []


def comparison(experiments: Sequence[Experiment]) -> Iterator[Table]:
    if len(experiments) > 1 and (
        names := list(dict.fromkeys(n for e in experiments for n in leading(e)))
    ):
        rows = [
            [
                Cell(e.title),
                *(cell(e.overall(), name) for name in ("samples", *names)),
                Cell(e.coverage),
            ]
            for e in experiments
        ]
        yield Table("Side by side", ["", "samples", *names, "on"], rows)


def by_site(experiment: Experiment) -> Iterator[Table]:
    """Whether the federation's model is better for each site than its own."""
    results, names = experiment.results, leading(experiment)
    if not experiment.overall():
        return
    models = [model for model in (OWN, FEDERATED, POOLED) if model in results]
    outside = dict.fromkeys(experiment.outsiders, " (did not train)")
    scored = {
        site + outside.get(site, ""): {model: results[model].by_site.get(site) for model in models}
        for site in experiment.sites
    }
    scored[results[FEDERATED].coverage.label] = {m: experiment.comparable(m) for m in models}
    if len(models) == 1:
        by_place = {place: figures[FEDERATED] for place, figures in scored.items()}
        yield plain_by_site(f"By site, on {experiment.data}", by_place, names)
    for name in names if len(models) > 1 else ():
        rows = [
            [
                Cell(place),
                cell(figures[FEDERATED], "samples"),
                *(cell(figures[m], name) for m in models),
            ]
            for place, figures in scored.items()
        ]
        yield Table(f"{name} by site, on {experiment.data}", ["site", "samples", *models], rows)


def plain_by_site(title: str, places: Mapping[str, Figures | None], names: Sequence[str]) -> Table:
    rows = [[Cell(site), *(cell(f, n) for n in ("samples", *names))] for site, f in places.items()]
    return Table(title, ["site", "samples", *names], rows)


def cross_site(experiment: Experiment) -> Iterator[Table]:
    """Each model at each site. A model that was not shared has only its own site's figure."""
    results = {model: at for model, at in experiment.by_site().items() if model != OWN}
    models = sorted(results, key=lambda model: (model != FEDERATED, model != POOLED, model))
    is_shared = experiment.results.keys() - {FEDERATED, POOLED, OWN}
    for name in leading(experiment) if is_shared else ():
        columns = [[results[model].get(site) for model in models] for site in experiment.sites]
        columns.append(list(map(experiment.comparable, models)))
        cells = zip(*(_shaded(column, name) for column in columns), strict=True)
        rows = [[Cell(model), *row] for model, row in zip(models, cells, strict=True)]
        header = ["model", *experiment.sites, experiment.results[FEDERATED].coverage.label]
        yield Table(f"{name} of each model at each site", header, rows, _MATRIX_KEY)


def keyed_metrics(figures: Figures) -> Iterator[Table]:
    """Such as those for each class, output or method."""
    for columns in shown.tables(figures.metrics):
        keys = dict.fromkeys(key for column in columns.values() for key in column)
        rows = [[Cell(key), *(cell(figures, f"{name}/{key}") for name in columns)] for key in keys]
        title = next(filter(None, map(figures.titles.get, columns)), "")
        yield Table(title, ["", *columns], rows)


def confusion(matrix: Confusion) -> Table:
    rows = [
        [Cell(name), *(Cell(f"{n:,}", shade=round(SHADES * n / max(sum(row), 1))) for n in row)]
        for name, row in zip(matrix.names, matrix.counts, strict=True)
    ]
    return Table("Confusion matrix: a row for each true class", ["", *matrix.names], rows)


def _shaded(column: Sequence[Figures | None], name: str) -> list[Cell]:
    known = [
        value for f in column if f and (value := shown.scores(f.metrics).get(name)) is not None
    ]

    def shaded(figures: Figures | None) -> Cell:
        if not figures or (value := shown.scores(figures.metrics).get(name)) is None:
            return Cell("-")
        beaten = sum(figures.ranking.is_better(name, value, other) for other in known)
        return Cell(brief(value), shade=round((SHADES - 2) * beaten / max(len(known) - 1, 1)))

    return list(map(shaded, column))
