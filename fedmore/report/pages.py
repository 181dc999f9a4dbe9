"""Filling in the templates. Whatever they are given is escaped."""

import json
import re
from collections import Counter
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedmore.protocol.figures import scores
from fedmore.report import charts, description, plots, tables
from fedmore.report.experiments import Experiment
from fedmore.report.tables import Cell, Table

STYLE = (files(__package__) / "templates/style.css").read_text(encoding="utf-8")

_ACRONYMS = re.compile(r"(?<![\w-])(auc|fbp|mae|mape|psnr|rms|rmse|sd|ssim|tv)(?![\w-])")


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def _label(text: str) -> str:
    return _ACRONYMS.sub(
        lambda found: found[0].upper(), text.replace("c_index", "C-index").replace("_", " ")
    )


def _scores(experiment: Experiment) -> dict[str, Cell]:
    if not (figures := experiment.overall()):
        return {}
    names = dict.fromkeys([*figures.headline, *scores(figures.metrics), "samples"])
    return {name: tables.cell(figures, name) for name in names}


def _latest_validation(experiment: Experiment) -> list[Table]:
    result = experiment.records[-1].validation
    if experiment.results or not (result and result.overall):
        return []
    title = f"By site, on {'synthetic ' * experiment.synthetic}validation data"
    places = {**result.by_site, result.coverage.label: result.overall}
    return [tables.plain_by_site(title, places, result.overall.headline)]


def _snapshots(experiment: Experiment) -> list[Table]:
    header = ["site", "in the job", *["now"] * bool(experiment.records[0].status.evaluation)]
    rows = [
        list(map(Cell, (site, *digests)))[: len(header)]
        for site, digests in experiment.snapshots.items()
    ]
    return [Table("Snapshots of the data", header, rows)] if rows else []


def _contributors(experiment: Experiment) -> list[Table]:
    records = experiment.records
    sites = {site: entry for record in records for site, entry in record.contributors.items()}
    rounds = Counter(site for record in records for row in record.rounds for site in row.sites)
    total = sum(len(record.rounds) for record in records)
    rows = [
        [
            Cell(site),
            Cell(f"{entry.samples:,}"),
            Cell(f"{rounds[site]} of {total}"),
            Cell(entry.version),
        ]
        for site, entry in sorted(sites.items())
    ]
    return (
        [Table("Contributors", ["site", "training samples", "rounds", "fedmore"], rows)]
        if rows and total
        else []
    )


def _absences(experiment: Experiment) -> list[str]:
    rounds = [row for record in experiment.records for row in record.rounds]
    left_out = Counter(item for row in rounds for item in row.left_out.items())
    coverages = (row.validation_coverage for row in rounds if row.validation_coverage)
    unscored = Counter(item for coverage in coverages for item in coverage.gaps.items())
    return [
        *experiment.remarks(),
        *(
            f"{site} {what} {n} round{'s' * (n > 1)}: {why}"
            for what, tally in (("missed", left_out), ("is not in the validation of", unscored))
            for (site, why), n in tally.most_common()
        ),
    ]


_ENVIRONMENT = Environment(
    loader=PackageLoader(str(__package__)),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.globals |= {
    "absences": _absences,
    "charts": charts,
    "contributors": _contributors,
    "description": description,
    "latest_validation": _latest_validation,
    "plots": plots,
    "scores": _scores,
    "snapshots": _snapshots,
    "tables": tables,
}
_ENVIRONMENT.filters["plain"] = lambda v: (
    v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)
)
_ENVIRONMENT.filters["label"] = _label
_ENVIRONMENT.tests["chart"] = lambda part: isinstance(part, charts.Chart)
