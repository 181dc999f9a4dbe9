"""What a site offers of a table, and reading the table within that offer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedmore.errors import FedmoreError
from fedmore.protocol.offers import Column, TableOffer
from fedmore.system.garbage import collection_paused
from fedmore.validation import validate
from tasks.catalogue import Catalogue, Skipped
from tasks.intake.patients import cohort_patients
from tasks.intake.tables.cohort import Cohort
from tasks.intake.tables.kinds import (
    MOST_CATEGORIES,
    MOST_CODES,
    could_identify,
    is_coded,
    is_date,
    is_named_as_identifier,
)
from tasks.intake.tables.table import Indices
from tasks.risk.columns import candidates, mirrors
from tasks.risk.data import encode, records_of, samples
from tasks.risk.identity import aliases_of, names_of, of_all_cells, version_1_names
from tasks.risk.settings import LONGEST, NOT_PREDICTORS, RiskSettings
from tasks.risk.table import Predictors, labels, outcomes, read

_USUAL_OUTCOME = "label"
_MOST_VALUES = 100


def offer_of(settings: RiskSettings, path: Path, further: Sequence[str], fewest: int) -> TableOffer:
    """The settings are the administrator's, who may name the columns and their kinds."""
    targets = [settings.target] if "target" in settings.model_fields_set or not further else []
    cohort, _ = read(settings, path, (*targets, *further, *settings.columns))
    targets += [_USUAL_OUTCOME] * (_USUAL_OUTCOME in cohort.names)
    named = np.array(cohort_patients(cohort, settings.patient))
    patients = np.where(
        named == "", -1 - np.arange(len(named)), np.unique(named, return_inverse=True)[1]
    )
    values = {}
    for name in sorted({*targets, *further}):
        found, codes = outcomes(settings, cohort, name)
        if name in {*NOT_PREDICTORS, settings.patient} or len(found) > _MOST_VALUES + 1:
            raise FedmoreError(
                f"The column {name} of {path} could identify patients, so it cannot be an outcome.",
                f"Name one with up to {_MOST_VALUES} values, such as yes and no.",
            )
        values[name] = _common(found, codes, patients, fewest)
    table = Predictors(settings, cohort, _with_an_outcome(settings, cohort, values))
    names = sorted(settings.columns) or candidates(settings, cohort, targets)
    if settings.target in targets and not settings.columns:
        known = labels(settings, cohort, strict=False)
        rows = Predictors(settings, cohort, np.flatnonzero(known >= 0))
        names = [
            n for n in names if n in settings.categories or not mirrors(rows[n], known[rows.rows])
        ]
    columns = {name: _column(table, name, patients[table.rows], fewest) for name in names}
    offered = {name: column for name, column in columns.items() if column}
    return validate(TableOffer, {"outcomes": values, "columns": offered}, f"the offer of {path}")


@collection_paused()
def catalogue_within(offer: TableOffer, settings: RiskSettings, path: Path) -> Catalogue:
    """All that is offered is checked, so that no error depends on the job.

    A row is known by all its cells, so that no split or snapshot depends on the job or the offer.
    """
    cohort, skipped = read(settings, path, (*offer.outcomes, *offer.columns))
    if not len(cohort):
        raise FedmoreError(f"{path} has no rows.", "Give the whole table.")
    missing = {name: column.missing for name, column in offer.columns.items()}
    categories = {name for name, column in offer.columns.items() if column.kind == "category"}
    table = Predictors(
        settings, cohort, _with_an_outcome(settings, cohort, offer.outcomes), missing
    )
    table.require_measurements(
        [n for n in offer.columns if n not in categories], sorted(categories)
    )
    named, hashes = cohort_patients(cohort, settings.patient), of_all_cells(cohort)
    patients = (
        named if all(named) else [a or b for a, b in zip(named, names_of(hashes), strict=True)]
    )
    contents = defaultdict(list)
    for patient, cells in zip(patients, hashes.tolist(), strict=True):
        contents[patient].append(f"{cells:016x}")

    known = labels(settings, cohort, strict=False)
    if not np.array_equal(chosen := np.flatnonzero(known >= 0), table.rows):
        table = Predictors(settings, cohort, chosen, missing)
    inputs, unlisted = encode(table)
    unlisted[settings.target] = (known < 0) & (outcomes(settings, cohort, settings.target)[1] > 0)
    aliases = np.full(len(cohort), "", object)
    aliases[chosen] = (
        version_1_names(table, known)
        if settings.task_version == 1
        else aliases_of([named[row] for row in chosen.tolist()], table, known)
    )
    used = dict(zip(chosen.tolist(), samples(inputs, known[chosen]), strict=True))
    fields: list[Mapping[str, str]] = [used.get(row, {}) for row in range(len(cohort))]
    # Rows without this job's outcome are listed too, since they may put a patient in a split.
    every = records_of(cohort, np.arange(len(cohort)), patients, fields, aliases.tolist())
    whole = Catalogue.build(path, every, [*skipped, *_remarks(path, unlisted.items())])
    return replace(
        whole,
        records=tuple(record for record in whole.records if record.fields),
        contents={patient: "".join(sorted(rows)) for patient, rows in contents.items()},
    )


def _with_an_outcome(settings: RiskSettings, cohort: Cohort, names: Iterable[str]) -> Indices:
    """The others, such as a row of units, serve no job."""
    filled = [cohort.categories(name, settings.missing.get(name, ()))[1] for name in names]
    return np.flatnonzero(np.any(filled, axis=0))


def _remarks(path: Path, unlisted: Iterable[tuple[str, np.ndarray]]) -> Iterator[Skipped]:
    for name, rows in unlisted:
        if count := int(rows.sum()):
            yield Skipped(
                path, f"only {count:,} rare value(s) of {name}, as missing; the rest is read"
            )


def _common(values: list[str], codes: Indices, patients: Indices, fewest: int) -> tuple[str, ...]:
    """The values that so many patients share."""
    pairs = np.unique(patients * len(values) + codes)
    counts = np.bincount(pairs % len(values), minlength=len(values))
    shared = (value for value, count in zip(values, counts, strict=True) if count >= fewest)
    return tuple([value for value in shared if 0 < len(value) <= LONGEST][:_MOST_VALUES])


def _column(table: Predictors, name: str, patients: Indices, fewest: int) -> Column | None:
    settings, column = table.settings, table[name]
    missing = tuple(
        dict.fromkeys(("0",) * (name in settings.zero_is_missing) + table.missing_in(name))
    )
    is_named = name in settings.columns or name in settings.categories
    is_sparse = column.distinct <= MOST_CODES
    is_key = (
        column.is_whole
        and column.distinct > MOST_CATEGORIES
        and column.distinct == len(np.unique(patients[column.codes > 0]))
    )
    # A column of numbers that is all but empty here may be an ordinary one at the other sites.
    is_harmless = column.is_numeric and is_sparse and not is_named_as_identifier(name)
    if not is_named and (
        is_date(column) or ((is_key or could_identify(column)) and not is_harmless)
    ):
        return None
    if column.is_numeric and not (is_sparse or is_coded(column) or name in settings.categories):
        return Column(kind="number", missing=missing)
    common = _common(*table.categories(name), patients, fewest)
    # As a category, a code for missing does no harm.
    is_either = not (column.texts or table.suspected_codes(name))
    return Column(
        kind="either" if is_either else "category",
        categories=tuple(value for value in common if value not in missing),
        missing=missing,
    )
