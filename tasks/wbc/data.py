"""Tables of measurements, and which of their rows no adult heart could give."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fedmore.errors import FedmoreError
from tasks.catalogue import Skipped, Unusable, or_unusable
from tasks.intake.numbers import Numbers
from tasks.intake.table_records import unused_columns
from tasks.intake.tables import Row, Table, read_table
from tasks.intake.tables.folder import each_table
from tasks.wbc.physiology.circulation import Array
from tasks.wbc.physiology.filling import usual_mean
from tasks.wbc.physiology.quantities import MEASUREMENTS, MEASURES, MODEL_HEART_RATE, time_scale

HEART_RATE = "heart_rate_bpm"
RV_ESV = "rv_esv_ml"
WEDGE, LEFT_ATRIAL, RIGHT_ATRIAL = "wedge_mmhg", "left_atrial_mmhg", "right_atrial_mmhg"
PULMONARY_MEAN = "pulmonary_mean_mmhg"

POSSIBLE = {
    "aortic_systolic_mmhg": (40, 320),
    "aortic_diastolic_mmhg": (20, 200),
    "lv_edv_ml": (25, 800),
    "lv_ejection_time_ms": (80, 700),
    "pulmonary_systolic_mmhg": (6, 200),
    "pulmonary_diastolic_mmhg": (1, 100),
    "rv_edv_ml": (25, 800),
    "rv_ejection_time_ms": (80, 700),
    "lv_esv_ml": (3, 750),
    RV_ESV: (3, 750),
    HEART_RATE: (25, 220),
    WEDGE: (0, 60),
    LEFT_ATRIAL: (0, 60),
    RIGHT_ATRIAL: (-5, 45),
    PULMONARY_MEAN: (3, 150),
}

_OTHER_NAMES = {
    HEART_RATE: r"^(hr|pulse)$|(heart|pulse)_?rate|bpm",
    WEDGE: r"(wedge|occlusion|pulmonary_capillary)($|_(mean|pressure|mm_?hg))"
    r"|(^|_)m?(pcwp?|pawp|paop|pcp|pwp)(_|$)",
    PULMONARY_MEAN: r"(^|_)(mpap|papm|pap?_mean|mean_pap?)(_|$)"
    r"|mean_pulmonary_(arter|pressure)|pulmonary_(arter[a-z]+_)?(pressure_)?mean",
    LEFT_ATRIAL: r"(left_atri[a-z]+|(^|_)la)_(mean|pressure|mm_?hg)|(^|_)m?lap(_|$)",
    RIGHT_ATRIAL: r"(right_atri[a-z]+|(^|_)ra|central_venous)_(mean|pressure|mm_?hg)"
    r"|(^|_)m?(rap|cvp)(_|$)",
}
_STROKE_MISMATCH = 0.2
_ORDERED = (
    ("aortic_diastolic_mmhg", "aortic_systolic_mmhg"),
    ("pulmonary_diastolic_mmhg", "pulmonary_systolic_mmhg"),
    ("lv_esv_ml", "lv_edv_ml"),
    ("pulmonary_diastolic_mmhg", PULMONARY_MEAN),
    (PULMONARY_MEAN, "pulmonary_systolic_mmhg"),
)


@dataclass(frozen=True)
class Case:
    row: Row
    values: dict[str, float]
    """The measurements, and any measures, that the row has."""

    @property
    def heart_rate(self) -> float:
        return self.values.get(HEART_RATE, MODEL_HEART_RATE)

    @property
    def means(self) -> Array:
        """Its wedge, right atrial and pulmonary pressure, with NaN where none was measured."""
        left = self.values.get(WEDGE, self.values.get(LEFT_ATRIAL, np.nan))
        return np.array(
            [left, *(self.values.get(name, np.nan) for name in (RIGHT_ATRIAL, PULMONARY_MEAN))]
        )

    def at_model_rate(self, names: tuple[str, ...]) -> Array:
        given: Array = np.array([self.values[name] for name in names])
        return given / time_scale(names, self.heart_rate)

    def at_own_rate(self, measures: Array) -> dict[str, float | None]:
        """With no rate there is no flow, and so no resistance."""
        scaled = (measures * time_scale(MEASURES, self.heart_rate)).tolist()
        return {
            name: value if HEART_RATE in self.values or "resistance" not in name else None
            for name, value in zip(MEASURES, scaled, strict=True)
        }

    def problem(self) -> str | None:
        if missing := [name for name in MEASUREMENTS if name not in self.values]:
            return f"incomplete: there is no {', '.join(missing)}"
        return next((f"impossible: {reason}" for reason in self._impossibilities()), None)

    def _impossibilities(self) -> Iterator[str]:
        values = self.values
        for name, (low, high) in POSSIBLE.items():
            if not low <= values.get(name, low) <= high:
                yield f"{name} is {values[name]:g}, outside {low} to {high}; check its unit"
        for lower, higher in _ORDERED:
            if values.get(lower, 0) >= values.get(higher, np.inf):
                yield f"{lower} is not below {higher}"
        usual = usual_mean(values["pulmonary_systolic_mmhg"], values["pulmonary_diastolic_mmhg"])
        if (wedge := self.means[0]) >= (mean := values.get(PULMONARY_MEAN, float(usual))):
            yield f"a wedge pressure of {wedge:g} is not below the pulmonary mean of {mean:.3g}"
        stroke = values["lv_edv_ml"] - values["lv_esv_ml"]
        if values["rv_edv_ml"] <= stroke:
            yield f"rv_edv_ml is not above the stroke volume of {stroke:g} mL"
        right = values["rv_edv_ml"] - values[RV_ESV] if RV_ESV in values else stroke
        if abs(right - stroke) > _STROKE_MISMATCH * stroke:
            yield f"stroke volumes of {stroke:g} and {right:g} mL need a leak or shunt in the model"
        for name in ("lv_ejection_time_ms", "rv_ejection_time_ms"):
            if values[name] > 0.7 * 60_000 / self.heart_rate:
                yield f"{name} takes most of a beat at {self.heart_rate:g} a minute"


def read_cases(paths: Sequence[Path], also: Sequence[str] = ()) -> tuple[list[Case], list[Skipped]]:
    """Every row, or an error."""
    cases, others = cases_in(paths, also)
    if bad := next((entry for entry in others if isinstance(entry, Unusable)), None):
        raise FedmoreError(bad.reason)
    return cases, others


def cases_in(paths: Sequence[Path], also: Sequence[str] = ()) -> tuple[list[Case], list[Skipped]]:
    """The rows that can be read, and what is skipped or unusable."""

    def of_table(path: Path) -> Iterator[Case | Skipped]:
        numbers = Numbers(table := read_table(path, MEASUREMENTS))
        names = [name for name in (*POSSIBLE, *also) if name in table.columns]
        _refuse_other_names(table)
        yield from unused_columns(table, (*POSSIBLE, *MEASURES))
        for row in table.rows:
            yield from or_unusable(path, of_row(row, numbers, names))

    def of_row(row: Row, numbers: Numbers, names: Sequence[str]) -> Iterator[Case]:
        values = {name: numbers.read(row, name) for name in names}
        yield Case(row, {name: value for name, value in values.items() if value is not None})

    found = [entry for path in paths for entry in each_table(path, of_table)]
    if not any(isinstance(entry, Case | Unusable) for entry in found):
        raise FedmoreError(f"{paths[0]} has no rows.", "Add a row for each patient.")
    others = [entry for entry in found if isinstance(entry, Skipped)]
    return [entry for entry in found if isinstance(entry, Case)], others


def _refuse_other_names(table: Table) -> None:
    """Passing over such a column would put an assumption in place of a measurement."""
    for wanted, pattern in _OTHER_NAMES.items():
        for name in table.columns:
            if wanted not in table.columns and re.search(pattern, name):
                raise FedmoreError(
                    f"{table.path} has a column {name}.",
                    f"Call it {wanted} if it holds that, and otherwise leave it out.",
                )
