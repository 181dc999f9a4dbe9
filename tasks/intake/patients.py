"""Who the patient is, decided alike for all tasks. Where a table leaves it in doubt, we ask."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fedmore.errors import FedmoreError, suggest
from tasks.intake.names import (
    NO_PATIENT_COLUMN,
    PATIENT_COLUMNS,
    RECORD_COLUMNS,
    SPLIT_COLUMNS,
    category_name,
    is_missing,
)
from tasks.intake.tables import Table
from tasks.intake.tables.codes import without_suspects
from tasks.intake.tables.cohort import Cohort
from tasks.intake.tables.kinds import ROWS_A_PATIENT
from tasks.intake.tables.repeats import Repeats

_PLACEHOLDER = re.compile(
    r"(anon|anonym\w*|anónimo|anonimo|unknown|unk|unbekannt|inconnu|none|missing|removed|redacted"
    r"|de-?identified|no ?id|no ?name|not (available|known|recorded)|x{3,}|#[a-z/0]+[!?]|\W+)"
)
_PARTS = re.compile(r"0*(\d+)|([^\W\d_]+)")
_PREFIXED = re.compile(r"([^\W\d_]+) \d+")
_VISIT = re.compile(r"(?<=\d) (v|visit|tp|fu) \d+$")
_ROUNDED = re.compile(r"\d([.,]\d+)?e\+\d+")
_LONG_NUMBER = 8
_FEW = 5
_NAME_IT = "Name the column that tells patients apart with --set patient=COLUMN."
_OR_NONE = f"If each row is another patient, give --set patient={NO_PATIENT_COLUMN}."


def patient_name(text: str) -> str:
    """Empty for what stands in for a name, such as NA or ANONYMOUS."""
    name = category_name(text)
    is_placeholder = is_missing(name) or (_PLACEHOLDER.fullmatch(name) and not name[-1].isdigit())
    return "" if is_placeholder else name


def one_spelling(names: Iterable[str]) -> dict[str, str]:
    """P-001, p001 and P_1 are one patient, and go by the first of their spellings."""
    keys = {name: _VISIT.sub("", _key(name)) for name in sorted(set(names))}
    # A prefix that is the only one, and is sometimes left off, tells nobody apart.
    prefixes = {found[1] for key in keys.values() if (found := _PREFIXED.fullmatch(key))}
    prefix, firsts = f"{prefixes.pop()} " if len(prefixes) == 1 else "", dict[str, str]()
    return {name: firsts.setdefault(key.removeprefix(prefix), name) for name, key in keys.items()}


def patient_columns(table: Table, chosen: str) -> list[str]:
    """Those that name a row's patient. The first that is filled gives the name."""
    if chosen:
        return [chosen] if chosen in table.columns and chosen != NO_PATIENT_COLUMN else []
    return [name for name in PATIENT_COLUMNS if name in table.columns] or [
        name for name in RECORD_COLUMNS if name in table.columns
    ][:1]


def table_patients(table: Table, column: str) -> list[str]:
    return cohort_patients(Cohort([table]), column)


def cohort_patients(cohort: Cohort, chosen: str) -> list[str]:
    """For each row; empty where it names nobody. `chosen` is the setting `patient`."""
    if chosen == NO_PATIENT_COLUMN:
        return [""] * len(cohort)
    stated = [name for table in cohort.tables for name in _stated(table, chosen)]
    spelled = one_spelling(stated)
    patients = [spelled[name] for name in stated]
    rows = Counter(filter(None, patients))
    _refuse_stand_in(cohort, patients, rows)
    used = {name for table in cohort.tables for name in patient_columns(table, chosen)}
    is_unnamed = np.array([not name for name in patients], bool)
    never_repeats = len(rows) == rows.total()
    if never_repeats and is_unnamed.any() and len(used) == 1:
        _refuse_names_written_once(cohort, min(used))
    # Records and cases may be visits, so a column of them that never repeats settles nothing.
    if not chosen and never_repeats and used <= set(RECORD_COLUMNS):
        _refuse_repeats(cohort, np.arange(len(cohort)), used)
    elif is_unnamed.sum() > 1:
        _refuse_repeats(cohort, np.flatnonzero(is_unnamed), used)
    return patients


def _key(name: str) -> str:
    parts = [digits or letters for digits, letters in _PARTS.findall(name)]
    # A long number may be written in groups, as an NHS number is. 1-11 and 11-1 stay apart.
    digits = name.replace(" ", "").replace("-", "")
    if len(digits) >= _LONG_NUMBER and digits.isdecimal():
        return digits.lstrip("0")
    return " ".join(parts) or name


def _stated(table: Table, chosen: str) -> list[str]:
    if chosen and chosen not in table.columns:
        raise FedmoreError(
            f"{table.path} has no column '{chosen}' to name its patients.",
            suggest(chosen, table.columns),
        )
    each = []
    for column in patient_columns(table, chosen):
        cells = table[column]
        values = list(map(patient_name, cells.texts))
        if rounded := next(filter(_ROUNDED.fullmatch, values), None):
            raise FedmoreError(
                f"{table.path} has the {column} {rounded!r}, which a spreadsheet has rounded.",
                "Export the table again, with that column as text.",
            )
        each.append(np.array(values, object)[cells.codes])
    each = _telling_apart(each) if each[1:] else each
    names = np.full(len(table), "", object)
    for values_by_row in each:
        names = np.where(names == "", values_by_row, names)
    return _joined(list(names), each[1:]) if each[1:] else list(names)


def _telling_apart(columns: list[np.ndarray]) -> list[np.ndarray]:
    """Without one that has a few values for many people, as when `subject` numbers the readers."""

    def is_coarse(column: np.ndarray, other: np.ndarray) -> bool:
        both = (column != "") & (other != "")
        own, others = len(set(column[both])), len(set(other[both]))
        return others > own * ROWS_A_PATIENT or own < _FEW <= others

    return [
        c for c in columns if not any(is_coarse(c, o) for o in columns if o is not c)
    ] or columns


def _joined(names: list[str], others: list[np.ndarray]) -> list[str]:
    """Rows that share any identifier are one patient's, as when one column numbers the stays."""
    alike = DisjointSet(names)
    for column in others:
        firsts: dict[str, str] = {}
        for name, other in zip(names, column, strict=True):
            if other:
                alike.merge(name, firsts.setdefault(other, name))
    first = {name: least for names in alike.subsets() for least in [min(names)] for name in names}
    return [first[name] for name in names]


def _refuse_stand_in(cohort: Cohort, patients: list[str], rows: Counter[str]) -> None:
    if not rows:
        return
    ((name, most),) = rows.most_common(1)
    usual = np.median(list(rows.values())) if len(rows) > 1 else 1
    if most > ROWS_A_PATIENT * usual and most > len(patients) / 5:
        raise FedmoreError(
            f"{cohort.row(patients.index(name)).path} gives {most:,} of {len(patients):,} rows "
            f"the one patient {name!r:.60}, which looks like a stand-in for a name.",
            f"Empty those cells, or name another column with --set patient=COLUMN. {_OR_NONE}",
        )


def _refuse_names_written_once(cohort: Cohort, name: str) -> None:
    """As merged cells are, once they are saved as CSV."""
    if name not in cohort.names:
        return
    is_empty = np.concatenate([table[name].rows_with("") for table in cohort.tables])
    if is_empty[0] or is_empty.sum() < max(len(cohort) / 10, 5):
        return
    others = [cohort[other] for other in cohort.names if other not in {name, *SPLIT_COLUMNS}]
    below = np.flatnonzero(is_empty)
    also_empty = any(np.array_equal(column.codes == 0, is_empty) for column in others)
    if also_empty or Repeats(others).go_together(below - 1, below).any():
        raise FedmoreError(
            f"{cohort.row(below[0]).place} has no {name}, and seems to go on from the row above.",
            f"Write the {name} in every row. {_OR_NONE}",
        )


def _refuse_repeats(cohort: Cohort, rows: np.ndarray, used: set[str]) -> None:
    # Rows that lack the same measurements would seem alike.
    names = (name for name in cohort.names if name not in {*used, *SPLIT_COLUMNS})
    columns = [without_suspects(cohort[name]) for name in names]
    repeats = Repeats(columns if len(rows) == len(cohort) else [c.only(rows) for c in columns])
    if column := repeats.identifier():
        raise FedmoreError(
            f"{cohort.row(rows[0]).path} names no patient, and its rows repeat the values of "
            f"{column.name}, which looks like an identifier.",
            f"{_NAME_IT} It may be patient={column.name}. {_OR_NONE}",
        )
    if pair := repeats.alike_rows():
        first, second = (cohort.row(rows[index]) for index in sorted(pair))
        raise FedmoreError(
            f"Many rows that name no patient repeat most of another's cells, as {second.place} "
            f"does of {first.place}.",
            f"Remove any copies. {_NAME_IT} {_OR_NONE}",
        )
