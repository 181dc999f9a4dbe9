"""Exported models, and a row of results for each input, as text, JSON or CSV."""

import csv
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedmore.cli.output import note, note_skipped, say, say_json, say_table
from fedmore.errors import FedmoreError
from fedmore.system.spreadsheets import for_spreadsheet
from tasks.catalogue import Skipped, Unusable

if TYPE_CHECKING:
    from tasks.base import Prediction, TrainedModel

_MOST_COLUMNS = 8
_MOST_NAMED = 20

Row = dict[str, Any]


def open_model(path: Path, site_folder: Path) -> "TrainedModel":
    """For a task's own commands."""
    from site_agent.predict import in_its_splits, load_model
    from site_agent.storage.models import ModelFile
    from site_agent.training.device import usable_device
    from tasks.base import TrainedModel

    task, infer = load_model(file := ModelFile.read(path), usable_device("auto", note))
    splits = partial(in_its_splits, model_file=file, site_folder=site_folder)
    return TrainedModel(path, task, infer, splits)


def say_predictions(results: "Iterable[Prediction]", as_json: bool, as_csv: bool) -> None:
    """Every answer, and only then an error for the inputs that have none, so that none is lost."""
    results = list(results)
    rows = [row for row in results if not isinstance(row, Skipped)]
    note_skipped([entry for entry in results if type(entry) is Skipped])
    failures = [entry.reason for entry in results if isinstance(entry, Unusable)]
    if not (rows or failures):
        raise FedmoreError("There is nothing to give results for.", "Check the input.")
    if rows:
        _say_rows(rows, as_json, as_csv)
    if cautions := [row for row in rows if row.get("caution")]:
        first = cautions[0]
        place = f"Line {first['line']}" if "line" in first else first.get("path", "The first")
        note(
            f"{len(cautions):,} of {len(rows):,} rows have a caution. {place}: {first['caution']}."
        )
    if rest := failures[_MOST_NAMED:]:
        failures[_MOST_NAMED:] = [f"{len(rest):,} more inputs have no answer."]
    if problems := [row for row in rows if row.get("problem")]:
        first = problems[0]
        named = {"path": ", {}", "line": ", line {}"}
        place = "".join(form.format(first[name]) for name, form in named.items() if name in first)
        failures += [
            f"{len(problems):,} of {len(rows):,} rows have no answer.",
            f"The first{place}{',' * bool(place)} is {first['problem']}.",
        ]
    if failures:
        raise FedmoreError("\n".join(failures))


def _say_rows(rows: Sequence[Row], as_json: bool, as_csv: bool) -> None:
    columns = list(dict.fromkeys(name for row in rows for name in row))
    if as_json:
        say_json(rows)
    elif as_csv:
        cells = ([for_spreadsheet(row.get(name)) for name in columns] for row in rows)
        csv.writer(sys.stdout).writerows([columns, *cells])
    elif hasattr(rows[0], "brief_columns") or len(columns) <= _MOST_COLUMNS:
        brief = getattr(rows[0], "brief_columns", columns)
        say_table([brief, *([_for_reading(row.get(name)) for name in brief] for row in rows)])
    else:
        for row in rows:
            say_table((name, _for_reading(v)) for name, v in row.items() if v not in (None, ""))
            say()


def _for_reading(value: object) -> object:
    if isinstance(value, float):
        return f"{value:#.4g}".rstrip(".")
    return "" if value is None else value
