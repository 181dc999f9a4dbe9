"""Measures for the rows of a table, by personalising the circulation to each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tasks.intake.table_records import identify
from tasks.wbc.data import HEART_RATE, Case
from tasks.wbc.physiology.circulation import Array
from tasks.wbc.physiology.personalisation import personalise
from tasks.wbc.physiology.quantities import MEASUREMENTS, MEASURES

NO_FIT = "beyond the model: no circulation of this kind gives these measurements"

_TOLERATED_GAP = 0.05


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


def result_row(case: Case, answer: Array | str, fit: Array | str | None = None) -> dict[str, Any]:
    """`fit` is what personalisation gives, if the answer is a network's."""
    row = {**identify(case.row), HEART_RATE: case.values.get(HEART_RATE)}
    if isinstance(answer, str):
        return {**row, **dict.fromkeys(MEASURES), "problem": answer, "caution": None}
    cautions = []
    if isinstance(fit, str):
        cautions.append(fit)
    elif fit is not None and (gaps := np.abs(answer / fit - 1)).max() > _TOLERATED_GAP:
        worst = f"{MEASURES[gaps.argmax()]} is {gaps.max():.0%} from what personalisation gives"
        cautions.append(f"the network has not learned such patients well: {worst}")
    if HEART_RATE not in case.values:
        cautions.append(f"there is no {HEART_RATE}, so {case.heart_rate:g} is assumed")
    return {
        **row,
        **case.at_own_rate(answer),
        "problem": None,
        "caution": "; ".join(cautions) or None,
    }
