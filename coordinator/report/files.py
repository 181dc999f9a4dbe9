"""A report as files: a page that needs nothing else, JSON, and CSV of results and of rounds."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import fedmore
from coordinator.report.experiments import Experiment
from coordinator.report.pages import STYLE, render
from fedmore import metrics
from fedmore.files import require_new_file, write_atomically
from fedmore.spreadsheets import for_spreadsheet
from fedmore.totals import Totals

ALL_SITES = "all sites"


def report_files(page: Path) -> list[Path]:
    return [
        page,
        *(page.with_name(f"{page.stem}{end}") for end in (".json", ".csv", "-rounds.csv")),
    ]


def write_report(
    experiments: Sequence[Experiment], page: Path, remarks: Sequence[str] = ()
) -> list[Path]:
    paths = report_files(page)
    for path in paths:
        require_new_file(path)
    made = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, by fedmore {fedmore.__version__}"
    contents = (
        render("report.html", experiments=experiments, remarks=remarks, made=made, style=STYLE),
        json.dumps(report_document(experiments), indent=2),
        _as_csv(_result_rows(experiments)),
        _as_csv(_round_rows(experiments)),
    )
    for path, content in zip(paths, contents, strict=True):
        write_atomically(path, content.encode())
    return paths


def report_document(experiments: Sequence[Experiment]) -> dict[str, Any]:
    return {"fedmore": fedmore.__version__, "experiments": list(map(describe, experiments))}


def describe(experiment: Experiment) -> dict[str, Any]:
    overall = experiment.overall()
    return {
        "title": experiment.title,
        "synthetic": experiment.synthetic,
        "test": overall.metrics() if overall else {},
        "intervals": overall.intervals() if overall else {},
        "results": [
            {
                "model": model,
                "site": site,
                "metrics": totals.metrics(),
                "intervals": totals.intervals(),
            }
            for model, site, totals in _results(experiment)
        ],
        "gaps": [gap.model_dump(exclude={"totals"}) for gap in experiment.gaps],
        "jobs": [
            r.model_dump(mode="json", exclude={"results", "validation"}) for r in experiment.records
        ],
    }


def _results(experiment: Experiment) -> Iterator[tuple[str, str, Totals]]:
    for model, by_site in experiment.results.items():
        yield from ((model, site, totals) for site, totals in by_site.items())
        if overall := experiment.overall(model):
            yield model, ALL_SITES, overall


def _result_rows(experiments: Sequence[Experiment]) -> Iterator[Sequence[object]]:
    yield "experiment", "data", "model", "site", "metric", "value", "low", "high"
    for experiment in experiments:
        data = experiment.data + experiment.coverage
        for model, site, totals in _results(experiment):
            intervals = totals.intervals()
            for name, value in metrics.flattened(totals.metrics()).items():
                ends = intervals.get(name, ("", ""))
                yield experiment.title, data, model, site, name, value, *ends


def _round_rows(experiments: Sequence[Experiment]) -> Iterator[Sequence[object]]:
    rounds = [(e, r.status, row) for e in experiments for r in e.records for row in r.rounds]
    names = list(
        dict.fromkeys(n for *_, row in rounds for n in metrics.scores(row.validation or {}))
    )
    yield (
        "experiment",
        "job",
        "synthetic",
        "round",
        "seconds",
        "upload_bytes",
        "sites",
        "left_out",
        *names,
    )
    for experiment, status, row in rounds:
        yield (
            *(experiment.title, status.job, status.synthetic, row.round, round(row.seconds, 3)),
            row.upload_bytes,
            " ".join(row.sites),
            " ".join(f"{site}: {why}" for site, why in sorted(row.left_out.items())),
            *((row.validation or {}).get(name, "") for name in names),
        )


def _as_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(for_spreadsheet, row) for row in rows)
    return text.getvalue()
