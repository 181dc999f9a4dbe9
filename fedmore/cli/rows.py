"""A row of results for each input, as text, JSON or CSV."""

import csv
import sys
from typing import Any

from fedmore.cli.output import note, say, say_json, say_table
from fedmore.errors import FedmoreError

_MOST_COLUMNS = 8


def say_rows(rows: list[dict[str, Any]], as_json: bool, as_csv: bool) -> None:
    """Then fail if any row has a problem, so that a script cannot overlook it."""
    if not rows:
        raise FedmoreError("There is nothing to give results for.", "Check the input.")
    if as_json:
        say_json(rows)
    elif as_csv:
        table = csv.writer(sys.stdout)
        table.writerows([rows[0], *(map(_for_spreadsheet, row.values()) for row in rows)])
    elif len(rows[0]) <= _MOST_COLUMNS:
        say_table([list(rows[0]), *([*map(_for_reading, row.values())] for row in rows)])
    else:
        for row in rows:
            say_table((name, _for_reading(v)) for name, v in row.items() if v not in {None, ""})
            say()
    if cautions := [row for row in rows if row.get("caution")]:
        first = cautions[0]
        note(
            f"{len(cautions):,} of {len(rows):,} rows have a caution. "
            f"Line {first['line']}: {first['caution']}."
        )
    if problems := [row for row in rows if row.get("problem")]:
        first = problems[0]
        raise FedmoreError(
            f"{len(problems):,} of {len(rows):,} rows have no answer.",
            f"The first, {first['path']}, line {first['line']}, is {first['problem']}.",
        )


def _for_reading(value: object) -> object:
    if isinstance(value, float):
        return f"{value:#.4g}".rstrip(".")
    return "" if value is None else value


def _for_spreadsheet(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
