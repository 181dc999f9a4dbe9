"""A table as a job's settings read it: its outcome, and its columns without their codes."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np

from fedmore.errors import FedmoreError, suggest
from fedmore.protocol.settings import comma_separated, setting_key
from tasks.catalogue import Skipped
from tasks.intake.numbers import LARGEST, readings
from tasks.intake.tables import NoHeaderError, Row
from tasks.intake.tables.codes import is_error, spelled, suspected_codes
from tasks.intake.tables.cohort import Cohort, Column, Declared
from tasks.intake.tables.folder import read_cohort
from tasks.intake.tables.table import Indices, Mask
from tasks.tabular.settings import TableSettings

_MOST_NAMED = 60
_MOST_TEXTS = 12
_FEW = 5


def read(
    settings: TableSettings, path: Path, required: Collection[str]
) -> tuple[Cohort, list[Skipped]]:
    try:
        cohort, skipped = read_cohort(path, required)
    except NoHeaderError as error:
        lacking = set(error.lacking)
        if not (lacking and lacking <= set(settings.outcome_columns)) or len(error.closest) < 2:
            raise
        settings_for = zip(settings.outcome_settings, settings.outcome_columns, strict=False)
        options = " ".join(f"--set {key}=COLUMN" for key, name in settings_for if name in lacking)
        names = ", ".join(f"{name:.40}" for name in error.closest[:_MOST_NAMED] if name)
        more = " and others" * (len(error.closest) > _MOST_NAMED)
        raise FedmoreError(
            error.problem, f"Name the outcome with {options}. It has {names}{more}."
        ) from None
    columns = {name for table in cohort.tables for name in table.columns}
    if strays := sorted(settings.declared_columns - columns):
        raise FedmoreError(
            f"{path} has no column '{strays[0]}', which missing or measured names.",
            suggest(strays[0], columns),
        )
    return cohort, skipped


def outcomes(settings: TableSettings, cohort: Cohort, name: str) -> tuple[list[str], Indices]:
    """As `Cohort.categories`. A code for all columns takes no value from the outcome."""
    codes = set(settings.missing_in(name)) - {*settings.positive, *settings.negative}
    return cohort.categories(name, codes | set(settings.missing.get(name, ())))


def labels(settings: TableSettings, cohort: Cohort, *, strict: bool = True) -> Indices:
    """For each row 0 or 1, and -1 where it has no outcome, or another and that is no error.

    A numeric outcome counts as 0.
    """
    found = _classes(settings, cohort, strict) if settings.is_binary else np.zeros(len(cohort), int)
    if name := settings.number_column:
        table = Predictors(settings, cohort, np.flatnonzero(found >= 0))
        if strict:
            table.require_outcomes([name])
        found[table.rows[np.isnan(table[name].values())]] = -1
    return found


def _classes(settings: TableSettings, cohort: Cohort, strict: bool) -> Indices:
    values, codes = outcomes(settings, cohort, settings.outcome)
    known = dict.fromkeys(settings.negative, 0) | dict.fromkeys(settings.positive, 1)
    found = np.array([known.get(value, -1) for value in values])[codes]
    if strict and (strays := np.flatnonzero((found < 0) & (codes > 0))).size:
        row, name = cohort.row(strays[0]), settings.outcome
        raise FedmoreError(
            f"{row.place}: the {name} {row.cells[name]!r:.60} is neither positive nor negative.",
            f"Its values are {', '.join(f'{value!r:.40}' for value in values[1:11])}. List each "
            "under --set positive=… or --set negative=…, "
            f"or if it means not known, under --set {setting_key('missing', name)}=….",
        )
    return found


def require_an_outcome(settings: TableSettings, cohort: Cohort, known: Indices) -> None:
    if not (known >= 0).any():
        path = cohort.tables[0].path
        raise FedmoreError(
            f"{path} has no row with an outcome.",
            f"Fill in {' and '.join(settings.outcome_columns)}.",
        )


class Predictors:
    """Of some rows. `offered` has further codes for missing, by column."""

    def __init__(
        self,
        settings: TableSettings,
        cohort: Cohort,
        rows: Indices,
        offered: Mapping[str, tuple[str, ...]] = {},
    ) -> None:
        self.settings = settings
        self.cohort = cohort
        self.rows = rows
        self._offered = offered
        self._columns: dict[str, Column] = {}

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            declared = Declared(self.missing_in(name), self.settings.measured_in(name))
            column = self.cohort[name].declaring(declared)
            is_whole = len(self.rows) == len(self.cohort)
            self._columns[name] = column if is_whole else column.only(self.rows)
        return self._columns[name]

    def missing_in(self, name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self._offered.get(name, ()), *self.settings.missing_in(name))))

    def row(self, index: int) -> Row:
        return self.cohort.row(self.rows[index])

    def categories(self, name: str) -> tuple[list[str], Indices]:
        values, codes = self.cohort.categories(name, self.missing_in(name))
        return values, codes[self.rows]

    def suspected_codes(self, name: str) -> list[float]:
        return [code for code in suspected_codes(self[name]) if not self.is_measured(name, code)]

    def is_measured(self, name: str, number: float) -> bool:
        return number in self.settings.measured_in(name).values()

    def without_number(self, name: str) -> Mask:
        """The rows with a cell that is neither missing nor a number that can be used."""
        column = self[name]
        is_bad = np.r_[False, abs(column.numbers) > LARGEST, np.ones(len(column.texts), bool)]
        return np.asarray(is_bad[column.codes] if is_bad.any() else np.zeros(len(self.rows), bool))

    def why_no_number(self, name: str, index: int) -> str:
        row, column = self.row(index), self[name]
        if readings(row.cells[name]):
            return self.cohort.why_no_number(name, self.rows[index])
        text = column.texts[column.codes[index] - len(column.numbers) - 1]
        texts = list(dict.fromkeys(other[:60] for other in (text, *column.texts[:_MOST_TEXTS])))
        missing = (*self.settings.missing.get(name, ()), *texts)
        measured = (*self.settings.measured.get(name, ()), *(f"{text}:NUMBER" for text in texts))
        return (
            f"{row.place}: the {name} {row.cells[name]!r:.60} is not a number. Correct it, or give "
            f"{option('missing', name, missing)} for what means not measured, or "
            f"{option('measured', name, measured)} for what counts as a number. "
            "To do without the column, list the others with --set columns=…."
        )

    def require_measurements(self, numbers: Collection[str], categories: Iterable[str]) -> None:
        for name in numbers:
            if (bad := self.without_number(name)).any():
                raise FedmoreError(self.why_no_number(name, int(bad.argmax())))
        for name in categories:
            column = self[name]
            for code, text in enumerate(column.texts, len(column.numbers) + 1):
                if is_error(text):
                    row = self.row(int((column.codes == code).argmax()))
                    raise FedmoreError(
                        f"{row.place}: the {name} {row.cells[name]!r:.60} is a formula's error.",
                        f"Correct it, or give {option('missing', name, [text])}.",
                    )
        if found := {name: codes for name in numbers if (codes := self.suspected_codes(name))}:
            raise self.undeclared(found)

    def require_outcomes(self, numeric: Collection[str]) -> None:
        self.require_measurements(numeric, ())
        # Beside an event, a number is its time.
        for name in numeric if len(self.settings.outcome_columns) > 1 else ():
            if (is_negative := self[name].values() < 0).any():
                row = self.row(int(is_negative.argmax()))
                raise FedmoreError(
                    f"{row.place}: the {name} {row.cells[name]!r:.60} is below zero.",
                    f"Correct it, or give {option('missing', name, [row.cells[name]])}.",
                )

    def undeclared(self, found: Mapping[str, list[float]]) -> FedmoreError:
        columns = defaultdict(list)
        for name, codes in found.items():
            columns[tuple(map(spelled, codes))].append(name)
        places = "; ".join(f"{' and '.join(c)} in {', '.join(n)}" for c, n in columns.items())
        each = [(name, codes) for codes, names in columns.items() for name in names]
        missing = " ".join(
            option("missing", n, (*self.settings.missing.get(n, ()), *c)) for n, c in each
        )
        (first, own), *_ = each
        is_everywhere = len(columns) == 1 and len(found) > _FEW
        row = self.row(int(np.isin(self[first].values(), found[first]).argmax()))
        return FedmoreError(
            f"{row.path} has values that look like codes for missing, as on line {row.line}: "
            f"{places}.",
            f"If they are, give {option('missing', '*', own) if is_everywhere else missing}. "
            f"If one is a measurement, say so, as in {option('measured', first, own)}.",
        )


def option(setting: str, column: str, values: Iterable[str]) -> str:
    return shlex.join(["--set", f"{setting_key(setting, column)}={comma_separated(values)}"])
