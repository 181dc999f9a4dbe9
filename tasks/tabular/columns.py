"""Choosing the columns that predict, and their categories."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fedmore.errors import FedmoreError
from tasks.intake.names import without_synonyms
from tasks.intake.tables.codes import look_like_codes
from tasks.intake.tables.cohort import Cohort, Column
from tasks.intake.tables.kinds import MOST_CATEGORIES, could_identify, is_coded, is_date
from tasks.intake.tables.table import Indices
from tasks.tabular.settings import LONGEST, NOT_PREDICTORS, TableSettings
from tasks.tabular.table import Predictors, labels, require_an_outcome

_FEWEST_OF_A_CLASS = 10
_MOST_GRADES = 10
_SURE = 0.95
_ALIKE = 0.99
_LIKELIHOOD_RATIO = 100
_LARGE_PART = 1 / 3


def candidates(settings: TableSettings, cohort: Cohort, outcomes: Iterable[str]) -> list[str]:
    """In alphabetical order, so that the order in a file makes no difference."""
    barred = {*NOT_PREDICTORS, settings.patient, *outcomes}
    return [name for name in cohort.names if name not in barred and len(name) <= LONGEST]


def is_numeric_outcome(settings: TableSettings, cohort: Cohort, name: str) -> bool:
    """A scale with few values, or with `positive` given, is cut in two instead."""
    if name == settings.number_column or "positive" in settings.model_fields_set:
        return name == settings.number_column
    is_event = name == settings.outcome and bool(settings.number_column)
    return not is_event and cohort[name].is_numeric and len(cohort[name].numbers) > _MOST_GRADES


def outcome_kind(settings: TableSettings, cohort: Cohort) -> dict[str, Any]:
    is_open = settings.is_newton and "target_kind" not in settings.model_fields_set
    is_number = is_open and is_numeric_outcome(settings, cohort, settings.outcome)
    return {"target_kind": "number"} if is_number else {}


def infer_columns(settings: TableSettings, cohort: Cohort) -> dict[str, Any]:
    outcomes = labels(settings, cohort)
    require_an_outcome(settings, cohort, outcomes)
    table = Predictors(settings, cohort, np.flatnonzero(outcomes >= 0))
    outcomes, columns, categories = outcomes[table.rows], [], dict(settings.categories)
    suspects = {}
    for name in settings.columns or candidates(settings, cohort, settings.outcome_columns):
        column = table[name]
        is_named = settings.columns or name in categories
        if not is_named and why_unused(table, name, outcomes):
            continue
        columns.append(name)
        if name not in categories and (not column.is_numeric or is_coded(column)):
            values, codes = table.categories(name)
            categories[name] = without_synonyms([values[c] for c in np.unique(codes) if c])
            large = column.numbers[look_like_codes(column.numbers) & (abs(column.numbers) > 90)]
            if undeclared := [c for c in large.tolist() if not table.is_measured(name, c)]:
                suspects[name] = undeclared
    if suspects:
        raise table.undeclared(suspects)
    if not columns:
        raise FedmoreError(
            f"{cohort.tables[0].path} has no column that could predict {settings.outcome}.",
            "Every table needs the same columns, each with a number or a category. "
            "Name one that was passed over with --set columns=COLUMN.",
        )
    return {"columns": columns, "categories": categories}


def why_unused(table: Predictors, name: str, outcomes: Indices) -> str | None:
    column = table[name]
    if column.distinct > 1 and is_date(column):
        return "dates"
    if gives_away(table, name, outcomes):
        return "mirrors the outcome"
    if column.distinct < 2:
        return "one value" if column.distinct else "empty"
    if could_identify(column) or any(len(text) > LONGEST for text in column.texts):
        return "identifiers, codes or free text"
    return None


def gives_away(table: Predictors, name: str, outcomes: Indices) -> bool:
    """A number does if it is a numeric outcome or a time again, as in another unit."""
    if (outcome := table.settings.number_column) and table[name].distinct > _MOST_GRADES:
        pairs = np.array([table[name].codes, table[outcome].codes])
        pairs = pairs[:, pairs.all(0)]
        is_enough = pairs.shape[1] > 2 * _FEWEST_OF_A_CLASS and pairs.std(1).all()
        if is_enough and abs(np.corrcoef(pairs)[0, 1]) > _ALIKE:
            return True
    return mirrors(table[name], outcomes)


def mirrors(column: Column, outcomes: Indices) -> bool:
    """Whether it gives the outcome away, as a date of death does, or a discharge to the morgue."""
    events = np.bincount(column.codes, outcomes, column.distinct + 1)
    rare, common = sorted((events, column.counts - events), key=np.sum)
    if rare.sum() < _FEWEST_OF_A_CLASS:
        return False
    shares = rare / rare.sum() - common / common.sum()
    if _has_sure_values(*(np.array([each[0], each[1:].sum()]) for each in (rare, common))):
        return True
    # A measurement may be all but sure at its ends, and that is no fault.
    has_categories = column.distinct < 3 or not column.is_numeric
    if has_categories and column.distinct <= MOST_CATEGORIES and _has_sure_values(rare, common):
        return True
    if column.distinct <= MOST_CATEGORIES and column.filled > 5 * column.distinct:
        youden = shares.clip(0).sum()
    else:
        # The best cut, with the missing values on whichever side suits.
        ordered = shares[1:] if column.is_numeric else shares[1:].sum(keepdims=True)
        cuts = np.r_[0, ordered.cumsum()]
        youden = max(abs(cuts).max(), abs(cuts + shares[0]).max())
    return bool(youden >= _SURE)


def _has_sure_values(rare: np.ndarray, common: np.ndarray) -> bool:
    """From how many rows of the rarer outcome, and of the other, have each value."""
    is_telling = rare / rare.sum() >= _LIKELIHOOD_RATIO * common / common.sum()
    is_sure = is_telling & (rare >= _SURE * (rare + common)) & (rare >= _FEWEST_OF_A_CLASS)
    return bool(rare[is_sure].sum() >= max(_LARGE_PART * rare.sum(), 2 * _FEWEST_OF_A_CLASS))
