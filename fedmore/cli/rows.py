"""A row of results for each input, as text, JSON or CSV."""

import csv
import sys
from collections.abc import Sequence
from typing import Any

from fedmore.cli.output import note, say, say_json, say_table
from fedmore.errors import FedmoreError
from fedmore.spreadsheets import for_spreadsheet

_MOST_COLUMNS = 8
_LINE = "line"


def say_rows(
    rows: list[dict[str, Any]], as_json: bool, as_csv: bool, brief: Sequence[str] = ()
) -> None:
    """Then fail if any row has a problem, so that a script cannot overlook it.

    If `brief` names columns, the text shows those alone.
    """
    if not rows:
        raise FedmoreError("There is nothing to give results for.", "Check the input.")
    if as_json:
        say_json(rows)
    elif as_csv:
        table = csv.writer(sys.stdout)
        table.writerows([rows[0], *(map(for_spreadsheet, row.values()) for row in rows)])
    elif len(columns := brief or list(rows[0])) <= _MOST_COLUMNS:
        say_table([columns, *([_for_reading(row[name]) for name in columns] for row in rows)])
    else:
        for row in rows:
            say_table((name, _for_reading(v)) for name, v in row.items() if v not in {None, ""})
            say()
    if cautions := [row for row in rows if row.get("caution")]:
        first = cautions[0]
        note(
            f"{len(cautions):,} of {len(rows):,} rows have a caution. "
            f"{f'Line {first[_LINE]}' if _LINE in first else first['path']}: {first['caution']}."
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
