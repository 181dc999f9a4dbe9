"""Measures for the rows of a table, by personalising the circulation to each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tasks.intake.table_records import identify
from tasks.wbc.circulation import Array
from tasks.wbc.measurements import HEART_RATE, Case
from tasks.wbc.personalisation import personalise
from tasks.wbc.quantities import MEASUREMENTS, MEASURES

NO_FIT = "beyond the model: no circulation of this kind gives these measurements"


def fit_cases(cases: Sequence[Case]) -> Iterator[Array | str]:
    """For each, its measures at the model's heart rate, or why it has none."""
    possible = [case.at_model_rate(MEASUREMENTS) for case in cases if not case.problem()]
    fits: Iterator[tuple[bool, Array]] = iter(())
    if possible:
        patients = personalise(np.array(possible))
        fits = zip(patients.fitted, patients.measures(), strict=True)
    for case in cases:
        if problem := case.problem():
            yield problem
        else:
            fitted, measures = next(fits)
            yield measures if fitted else NO_FIT


def result_row(case: Case, answer: Array | str) -> dict[str, Any]:
    measures = dict.fromkeys(MEASURES) if isinstance(answer, str) else case.at_own_rate(answer)
    problem = answer if isinstance(answer, str) else None
    return {**identify(case.row), HEART_RATE: case.heart_rate, **measures, "problem": problem}
