"""The risk for each row of a table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tasks.base import Infer, Prediction
from tasks.catalogue import Skipped, Unusable
from tasks.intake.numbers import LARGEST
from tasks.intake.patients import patient_columns
from tasks.intake.tables import Table, read_table
from tasks.intake.tables.codes import look_like_codes, spelled
from tasks.intake.tables.cohort import Cohort
from tasks.intake.tables.folder import each_table
from tasks.risk.data import Arrays, encode, rows_of, why_unlisted
from tasks.risk.model import FURTHEST
from tasks.risk.settings import LABELS, RiskSettings
from tasks.risk.table import Predictors, option

_ROWS_AT_A_TIME = 1024
_ROWS_THAT_SHOW_CODES = 100
_ROWS_THAT_SHOW_A_SHIFT = 5
_SHIFT = 2.0
"""In spreads."""


def predict(infer: Infer, settings: RiskSettings, paths: Sequence[Path]) -> Iterator[Prediction]:
    def of_table(path: Path) -> Iterator[Prediction]:
        yield from _of_table(infer, settings, read_table(path, settings.columns))

    for path in paths:
        yield from each_table(path, of_table)


def _of_table(infer: Infer, settings: RiskSettings, source: Table) -> Iterator[Prediction]:
    if not len(source):
        return
    table = Predictors(settings, Cohort([source]), np.arange(len(source)))
    inputs, unlisted = encode(table)
    risks, is_positive, far = _apply(infer, inputs)
    means, spreads = _scale(infer, inputs)
    faults = _faults(table, unlisted, far, is_positive_by_nature=means > spreads)
    shifted = list(_shifted(table, means, spreads))
    filled = sum(table[name].codes > 0 for name in settings.columns)
    missing, path = (len(settings.columns) - np.asarray(filled)).tolist(), str(source.path)
    names = settings.numeric_columns
    each = zip(source.lines.tolist(), _patients(source, settings.patient), risks, strict=True)
    for index, (line, patient, risk) in enumerate(each):
        if index in faults:
            yield Unusable(source.path, faults[index])
            continue
        if missing[index] == len(settings.columns):
            yield Skipped(source.path, f"only line {line}, which has no values")
            continue
        cautions = [
            f"{names[place]} is {spreads:.0f} spreads from the training mean; check it and its unit"
            for place, spreads in far.get(index, ())
        ]
        cautions += shifted
        if missing[index] > len(settings.columns) / 2:
            cautions.append(f"{missing[index]} of its {len(settings.columns)} values are missing")
        yield {
            "path": path,
            "line": line,
            "patient": patient,
            "label": LABELS[is_positive[index]],
            "probability": risk if is_positive[index] else 1 - risk,
            "risk": risk,
            "caution": "; ".join(cautions) or None,
        }


Far = dict[int, list[tuple[int, float]]]
"""By row, the places of the numbers that lie too many spreads out, and how many."""


def _apply(infer: Infer, inputs: Arrays) -> tuple[list[float], list[bool], Far]:
    risks, is_positive, far = list[float](), list[bool](), defaultdict(list)
    for start in range(0, len(inputs["flags"]), _ROWS_AT_A_TIME):
        result = infer(rows_of(inputs, slice(start, start + _ROWS_AT_A_TIME)))
        risk, distances = result["logit"].detach().sigmoid()[:, 0], abs(result["spreads"].numpy())
        risks += risk.tolist()
        is_positive += (risk > result["threshold"]).tolist()
        for row, place in np.argwhere(distances > FURTHEST).tolist():
            far[start + row].append((place, distances[row, place].item()))
    return risks, is_positive, far


def _scale(infer: Infer, inputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Each number's mean and spread in training, from where the model puts two values."""
    probe = {n: np.ones((2, array.shape[1]), np.float32) for n, array in inputs.items()}
    probe["values"] *= np.array([[0], [LARGEST]], np.float32)
    zero, large = infer(rows_of(probe, slice(2)))["spreads"].double().numpy()
    spreads = LARGEST / (large - zero)
    return -zero * spreads, spreads


def _shifted(table: Predictors, means: np.ndarray, spreads: np.ndarray) -> Iterator[str]:
    """Another unit may leave each value within reach, and still moves them all."""
    for name, mean, spread in zip(table.settings.numeric_columns, means, spreads, strict=True):
        column, counts = table[name], table[name].number_counts.cumsum()
        if column.distinct > 2 and len(counts) and counts[-1] >= _ROWS_THAT_SHOW_A_SHIFT:
            median = column.numbers[counts.searchsorted(counts[-1] / 2)]
            if abs(median - mean) > _SHIFT * spread:
                yield f"{name} is about {median:.3g} in this table, and {mean:.3g} in training"


def _faults(
    table: Predictors, unlisted: dict[str, np.ndarray], far: Far, is_positive_by_nature: np.ndarray
) -> dict[int, str]:
    """For each row that gets no answer, its first fault."""
    faults, far_rows = dict[int, str](), defaultdict(list)
    for row, places in far.items():
        for place, _ in places:
            far_rows[place].append(row)
    for name, is_unlisted in unlisted.items():
        for index in set(np.flatnonzero(is_unlisted).tolist()) - faults.keys():
            faults[index] = why_unlisted(table, name, index)
    for place, name in enumerate(table.settings.numeric_columns):
        for index in set(np.flatnonzero(table.without_number(name)).tolist()) - faults.keys():
            faults[index] = table.why_no_number(name, index)
        codes = table.suspected_codes(name) if len(table.rows) >= _ROWS_THAT_SHOW_CODES else []
        negative = (numbers := table[name].numbers)[numbers < 0]
        if not look_like_codes(negative).all():
            negative = negative[:0]
        negative = negative[(negative < -90) | is_positive_by_nature[place]]
        if not (codes or far_rows[place] or len(negative)):
            continue
        values = table[name].values()
        wild = np.union1d(values[far_rows[place]], negative)
        codes += [c for c in wild[look_like_codes(wild)].tolist() if not table.is_measured(name, c)]
        for index in set(np.flatnonzero(np.isin(values, codes)).tolist()) - faults.keys():
            code = [spelled(values[index])]
            faults[index] = (
                f"{table.row(index).place}: the {name} {code[0]} looks like a code for missing. "
                f"Give {option('missing', name, code)}, or else {option('measured', name, code)}."
            )
    return faults


def _patients(table: Table, chosen: str) -> list[str]:
    names = np.full(len(table), "", object)
    for column in reversed(patient_columns(table, chosen)):
        own = np.array(table.cells[column].texts, object)[table.cells[column].codes]
        names = np.where(own == "", names, own)
    return list(names)
