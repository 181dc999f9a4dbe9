"""What a site offers of a table, and reading the table within that offer."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedmore.errors import FedmoreError
from fedmore.protocol.offers import Column, TableOffer
from fedmore.validation import validate
from tasks.catalogue import Catalogue, Skipped
from tasks.intake.names import category_name, column_name, is_missing
from tasks.intake.numbers import Numbers, readings
from tasks.intake.table_records import read_tables, records_of, stated_patient
from tasks.intake.tables import Row
from tasks.risk.data import MOST_CATEGORIES, MOST_CODES, could_identify, is_named_as_identifier
from tasks.risk.settings import LABELS, NOT_PREDICTORS, RiskSettings

_USUAL_OUTCOME = "label"
_DATE = re.compile(r"\w+[-/. ]+\w+[-/., ]+\d\d")
_LONGEST = 80
_MOST_VALUES = 100

Patients = Mapping[str, set[str]]
"""Those who have each value of a column."""


def offer_of(
    settings: RiskSettings, path: Path, outcomes: Sequence[str], fewest: int
) -> TableOffer:
    """The settings are the administrator's, who may name the columns and their kinds."""
    named = list(map(column_name, outcomes))
    targets = [settings.target] if "target" in settings.model_fields_set or not named else []
    tables, _ = read_tables(path, (*targets, *named, *settings.columns))
    rows = [row for table in tables for row in table.rows]
    shared = set.intersection(*(set(table.columns) for table in tables))
    targets += [_USUAL_OUTCOME] * (_USUAL_OUTCOME in shared)
    values = {}
    for name in sorted({*targets, *named}):
        patients = _patients_by_value(rows, name)
        if name in NOT_PREDICTORS or len(patients) > _MOST_VALUES:
            raise FedmoreError(
                f"The column {name} of {path} could identify patients, so it cannot be an outcome.",
                f"Name one with up to {_MOST_VALUES} values, such as yes and no.",
            )
        values[name] = _common(patients, fewest)
    candidates = settings.columns or shared - NOT_PREDICTORS - set(targets)
    columns = {name: _column(settings, rows, name, fewest) for name in sorted(candidates)}
    offered = {name: column for name, column in columns.items() if column}
    return validate(TableOffer, {"outcomes": values, "columns": offered}, f"the offer of {path}")


def catalogue_within(offer: TableOffer, settings: RiskSettings, path: Path) -> Catalogue:
    """All that is offered is read, so that no error depends on the job.

    A row is known by all its cells, so that no split or snapshot depends on the job or the offer.
    """
    tables, skipped = read_tables(path, (*offer.outcomes, *offer.columns))
    rows = [
        (row, numbers) for table in tables for numbers in [Numbers(table)] for row in table.rows
    ]
    if not rows:
        raise FedmoreError(f"{path} has no rows.", "Give the whole table.")
    unlisted: Counter[str] = Counter()
    contents: dict[str, list[str]] = defaultdict(list)
    records, chosen = [], []
    known = records_of([(row, _spelled_alike(row, numbers)) for row, numbers in rows])
    for record, (row, numbers) in zip(known, rows, strict=True):
        contents[record.patient].append(repr(sorted(record.fields.items())))
        used = dict(_used_fields(settings, offer, row, numbers, unlisted))
        records.append(replace(record, fields=used))
        chosen += [(row, used)] if used["label"] else []
    # Without a name, a patient is also known by what the job uses, which outlasts a new column.
    aliases = {(record.path, record.line): record.patient for record in records_of(chosen)}
    whole = Catalogue.build(path, records, skipped)
    remarks = (
        Skipped(path, f"only {count:,} rare value(s) of {name}, as missing; the rest is read")
        for name, count in unlisted.items()
    )
    return replace(
        whole,
        records=tuple(
            replace(r, alias=aliases[r.path, r.line]) for r in whole.records if r.fields["label"]
        ),
        skipped=(*whole.skipped, *remarks),
        contents={patient: "".join(sorted(rows)) for patient, rows in contents.items()},
    )


def _patients_by_value(rows: Sequence[Row], name: str) -> Patients:
    found = defaultdict(set)
    for row in rows:
        if not is_missing(cell := row.cells[name]):
            found[category_name(cell)].add(category_name(stated_patient(row)) or row.place)
    return found


def _common(patients: Patients, fewest: int) -> tuple[str, ...]:
    shared = (value for value, who in patients.items() if len(who) >= fewest)
    return tuple(sorted(value for value in shared if len(value) <= _LONGEST)[:_MOST_VALUES])


def _column(settings: RiskSettings, rows: Sequence[Row], name: str, fewest: int) -> Column | None:
    patients = _patients_by_value(rows, name)
    missing = ("0",) * (name in settings.zero_is_missing)
    filled = len(set[str]().union(*patients.values()))
    numbers = sum(len(who) for value, who in patients.items() if readings(value))
    numeric = numbers >= sum(map(len, patients.values())) / 2
    whole = all(value.lstrip("-").isdecimal() for value in patients)
    is_named = name in settings.columns or name in settings.categories
    is_sparse = len(patients) <= MOST_CODES
    is_key = whole and len(patients) == filled > MOST_CATEGORIES
    identifies = is_key or could_identify(name, len(patients), filled, numeric, whole)
    # A column of numbers that is all but empty here may be an ordinary one at the other sites.
    is_harmless = numeric and is_sparse and not is_named_as_identifier(name)
    if len(name) > _LONGEST or (identifies and not (is_named or is_harmless)):
        return None
    if numeric and not (is_sparse or name in settings.categories):
        return Column(kind="number", missing=missing)
    categories = tuple(value for value in _common(patients, fewest) if value not in missing)
    is_either = all(map(readings, patients))
    return Column(
        kind="either" if is_either else "category", categories=categories, missing=missing
    )


def _spelled_alike(row: Row, numbers: Numbers) -> dict[str, str]:
    """Without dates, which a spreadsheet spells anew whenever it saves them."""
    cells = {}
    for name, cell in row.cells.items():
        if not (name in NOT_PREDICTORS or is_missing(cell)):
            try:
                cells[name] = repr(numbers.read(row, name))
            except FedmoreError:
                cells |= {} if _DATE.search(cell) else {name: category_name(cell)}
    return cells


def _used_fields(
    settings: RiskSettings, offer: TableOffer, row: Row, numbers: Numbers, unlisted: Counter[str]
) -> Iterator[tuple[str, str]]:
    def is_code(name: str) -> bool:
        codes = offer.columns[name].missing if name in offer.columns else ()
        return bool(codes) and category_name(row.cells[name]) in codes

    def listed(name: str, values: Sequence[str]) -> str:
        if (value := category_name(row.cells[name])) in values and not is_code(name):
            return value
        if not (is_code(name) or is_missing(row.cells[name])):
            unlisted[name] += 1
        return ""

    read = {
        name: None if is_code(name) else numbers.read(row, name)
        for name, column in offer.columns.items()
        if column.kind != "category"
    }
    outcome = listed(settings.target, settings.positive + settings.negative)
    yield "label", LABELS[outcome in settings.positive] if outcome else ""
    for name in settings.columns:
        if categories := settings.categories.get(name):
            yield f"={name}", listed(name, categories)
        else:
            yield f"={name}", "" if read[name] is None else repr(read[name])
