"""Filling in the templates. Whatever they are given is escaped."""

import json
import re
from collections import Counter
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from coordinator.report import charts, plots, tables
from coordinator.report.experiments import Experiment
from coordinator.report.tables import Cell, Table
from fedmore import metrics

STYLE = (files(__package__) / "templates/style.css").read_text(encoding="utf-8")

_MOST_ABSENCES = 20
_ACRONYMS = re.compile(r"(?<![\w-])(auc|fbp|mape|psnr|rms|sd|ssim|tv)(?![\w-])")


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def _label(text: str) -> str:
    return _ACRONYMS.sub(lambda found: found[0].upper(), text.replace("_", " "))


def _scores(experiment: Experiment) -> dict[str, Cell]:
    if not (totals := experiment.overall()):
        return {}
    found = totals.metrics()
    names = dict.fromkeys([*metrics.headline(found), *metrics.scores(found), "samples"])
    return {name: tables.cell(totals, name) for name in names}


def _latest_validation(experiment: Experiment) -> list[Table]:
    if experiment.results or not (totals := experiment.records[-1].validation):
        return []
    names = metrics.headline(next(iter(totals.values())).metrics())
    title = f"By site, on {'synthetic ' * experiment.synthetic}validation data"
    return [tables.plain_by_site(title, dict(sorted(totals.items())), names)]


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
    left_out = Counter(
        item
        for record in experiment.records
        for row in record.rounds
        for item in row.left_out.items()
    )
    lines = [
        f"{site} missed {n} round{'s' * (n > 1)}: {why}"
        for (site, why), n in left_out.most_common()
    ]
    lines += [
        f"{gap.site} has no figures for the model '{gap.model}': {gap.reason}"
        for gap in experiment.gaps
    ]
    return list(dict.fromkeys(lines))[:_MOST_ABSENCES]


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
    "latest_validation": _latest_validation,
    "plots": plots,
    "scores": _scores,
    "tables": tables,
}
_ENVIRONMENT.filters["plain"] = lambda v: (
    v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)
)
_ENVIRONMENT.filters["label"] = _label
_ENVIRONMENT.tests["chart"] = lambda part: isinstance(part, charts.Chart)
