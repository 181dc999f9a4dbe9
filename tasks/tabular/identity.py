"""Names for rows that name no patient. Splits are drawn from them, so they must not drift."""

import numpy as np

from tasks.intake.names import IDENTIFIERS, category_name
from tasks.intake.table_records import digest_of, numbered
from tasks.intake.tables.cohort import Cohort, Hashes
from tasks.intake.tables.kinds import is_date
from tasks.intake.tables.table import Indices
from tasks.tabular.settings import NOT_PREDICTORS
from tasks.tabular.table import Predictors


def of_all_cells(cohort: Cohort) -> Hashes:
    """Without dates, which a spreadsheet spells anew whenever it saves them."""
    if any(set(table.columns) - table.repeated != set(cohort.names) for table in cohort.tables):
        return np.concatenate([of_all_cells(Cohort([table])) for table in cohort.tables])
    columns = (cohort[name] for name in cohort.names if name not in NOT_PREDICTORS)
    return cohort.row_hashes(column for column in columns if not is_date(column))


def names_of(hashes: Hashes) -> list[str]:
    return list(numbered(map(hex, hashes.tolist())))


def of_used_cells(table: Predictors, outcomes: Indices) -> Hashes:
    """They outlast a new column."""
    names = filter(None, (*table.settings.columns, table.settings.number_column))
    used = table.cohort.row_hashes(table.cohort[name] for name in names)
    return (used + outcomes.astype(np.uint64))[table.rows]


def aliases_of(named: list[str], table: Predictors, outcomes: Indices) -> list[str]:
    """A named row has one too, if no other row is like it, since a table may gain its names."""
    hashes = of_used_cells(table, outcomes)
    _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    each = zip(named, names_of(hashes), (counts[kinds] == 1).tolist(), strict=True)
    return [alias if is_unique or not name else "" for name, alias, is_unique in each]


def version_1_names(table: Predictors, outcomes: Indices) -> list[str]:
    """As a stored job of that version knows its rows, so that its test patients stay unseen."""
    fields = {"label": np.array([*table.settings.labels, ""])[outcomes[table.rows]].tolist()}
    for name in table.settings.columns:
        if listed := table.settings.categories.get(name):
            values, codes = table.categories(name)
            fields[f"={name}"] = [values[c] if values[c] in listed else "" for c in codes.tolist()]
        else:
            values = table[name].values().tolist()
            fields[f"={name}"] = ["" if np.isnan(value) else repr(value) for value in values]
    rows = zip(*fields.values(), strict=True)
    unnamed = numbered(digest_of(dict(zip(fields, row, strict=True))) for row in rows)
    cells = (table.row(index).cells for index in range(len(table.rows)))
    stated = (next(filter(None, map(row.get, IDENTIFIERS)), "") for row in cells)
    return [category_name(name) or other for name, other in zip(stated, unnamed, strict=True)]
