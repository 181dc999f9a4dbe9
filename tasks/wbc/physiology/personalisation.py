"""Fitting the circulation to measurements, in two steps. Everything is batched by patient.

Nine numbers cannot fix twelve, so the first step sets some parameters by rule. The second finds the
rest, together with volumes that repeat from beat to beat, by Newton's method.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tasks.wbc.physiology.circulation import CHAMBER, PERIOD, SIDE, Array, Sides, beat
from tasks.wbc.physiology.quantities import by_side

INERTANCE = np.array([0.00375, 0.002])
"""Of the aorta and the pulmonary artery. Proximal resistance is their impedance, sqrt(L / C)."""

_TOLERANCE = 1e-5
_NUDGE = 1e-3
_LONGEST_STRIDE = 0.3
_ITERATIONS = 40
_BATCH = 64


@dataclass(frozen=True)
class Patients:
    sides: Sides
    volumes: Array
    """At the start of every beat."""
    fitted: NDArray[np.bool_]
    """Whether the model reproduces the patient's measurements."""

    def measures(self) -> Array:
        sides, ventricle = self.sides, self.sides["ventricle"]
        heart = ventricle["dead_volume"], 1000 * ventricle["rise"], ventricle["most"]
        resistance, ratio = sides["proximal"] + sides["distal"], sides["proximal"] / sides["distal"]
        return np.stack([*heart, resistance, sides["compliance"], ratio], -1).reshape(-1, 12)


def personalise(measurements: Array) -> Patients:
    starts = range(0, len(measurements), _BATCH)
    with np.errstate(all="ignore"):
        parts = [_fit(measurements[start : start + _BATCH]) for start in starts]
    return Patients(*map(np.concatenate, zip(*parts, strict=True)))


def set_directly(measurements: Array) -> Sides:
    """The first step: what is the same in everyone, and what follows from a rule."""
    _, diastolic, edv, esv, _ = by_side(measurements)
    sides = np.zeros(edv.shape, SIDE)
    sides["atrium"] = np.array(
        [(0.15, 0.25, 4, 0.66, 0.1, 0.1, 1), (0.08, 0.14, 4, 0.66, 0.1, 0.1, 1)], CHAMBER
    )
    sides["valve"] = 0.005
    sides["venous_compliance"], sides["venous_resistance"] = (60, 15), (0.04, 0.008)
    ventricle = sides["ventricle"]
    ventricle["fall"] = 0.14
    # It grows as the ventricle dilates and its ejection fraction falls.
    ventricle["dead_volume"] = 0.4 * esv**2 / edv
    # Filling pressures follow the pulmonary diastolic pressure, and level off where that is high.
    filling_pressure = np.array([0.7, 0.42]) * diastolic[:, 1:] / (1 + diastolic[:, 1:] / 60)
    ventricle["least"] = filling_pressure / (edv - ventricle["dead_volume"])
    return sides


def observe(sides: Sides, volumes: Array) -> tuple[Array, Array]:
    """The volumes after a beat, and the nine measurements that it shows."""
    volumes, trace = beat(sides, volumes)
    pressure, size = trace.arterial_pressure, trace.ventricular_volume
    each = pressure.max(-1), trace.diastolic_pressure(), size.max(-1), 1000 * trace.ejection_time()
    return volumes, np.column_stack([np.stack(each, -1).reshape(-1, 8), size[:, 0].min(-1)])


def _fit(measurements: Array) -> tuple[Sides, Array, NDArray[np.bool_]]:
    direct = set_directly(measurements)
    unknowns = np.log(_first_guess(measurements, direct)).reshape(-1, 16)
    slopes = np.zeros((len(unknowns), 16, 16))
    worst = np.full(len(unknowns), np.inf)

    def misfit(rows: NDArray[np.integer], values: Array) -> Array:
        sides, volumes = _complete(direct[rows], values)
        after, seen = observe(sides, volumes)
        # If seven volumes repeat, so does the eighth.
        drift = (after / volumes - 1).reshape(-1, 8)[:, 1:]
        return np.column_stack([seen / measurements[rows] - 1, drift])

    rows = np.arange(len(unknowns))
    for _ in range(_ITERATIONS):
        errors = misfit(rows, unknowns[rows])
        earlier, worst[rows] = worst[rows], np.abs(errors).max(1)
        going = worst[rows] > _TOLERANCE
        # The slopes cost sixteen beats, so they are kept for as long as they work well.
        stale = going & ~(np.isfinite(earlier) & (worst[rows] < earlier / 2))
        nudged = (unknowns[rows[stale], None] + _NUDGE * np.eye(16)).reshape(-1, 16)
        changes = misfit(rows[stale].repeat(16), nudged).reshape(-1, 16, 16) - errors[stale, None]
        slopes[rows[stale]] = np.nan_to_num(changes.mT / _NUDGE, posinf=0, neginf=0)
        rows = rows[going]
        if not len(rows):
            break
        strides = (np.linalg.pinv(slopes[rows]) @ errors[going, :, None])[..., 0]
        unknowns[rows] -= strides / np.maximum(abs(strides).max(1)[:, None] / _LONGEST_STRIDE, 1)
    sides, volumes = _complete(direct, unknowns)
    relaxes = (sides["ventricle"]["rise"] + sides["ventricle"]["fall"] < PERIOD).all(1)
    return sides, volumes, (worst <= _TOLERANCE) & relaxes


def _complete(direct: Sides, unknowns: Array) -> tuple[Sides, Array]:
    sides, values = direct.copy(), np.exp(unknowns).reshape(-1, 2, 8)
    ventricle = sides["ventricle"]
    ventricle["most"], ventricle["rise"] = values[..., 0], values[..., 1]
    sides["distal"], sides["compliance"] = values[..., 2], values[..., 3]
    sides["proximal"] = np.sqrt(INERTANCE / sides["compliance"])
    return sides, values[..., 4:]


def _first_guess(measurements: Array, direct: Sides) -> Array:
    systolic, diastolic, edv, esv, ejection = by_side(measurements)
    ventricle, flow = direct["ventricle"], (edv - esv) / PERIOD
    filling = ventricle["least"] * (edv - ventricle["dead_volume"])
    venous = filling[:, ::-1] + flow * direct["venous_resistance"]
    pulse = systolic - diastolic
    most = (systolic - 0.1 * pulse) / (esv - ventricle["dead_volume"])
    distal = np.maximum(diastolic + 0.45 * pulse - venous, 0.5) / flow
    compliance = 0.7 * (edv - esv) / pulse
    parameters = most, 1.15 * ejection, distal, compliance
    atrium = 4 + filling / direct["atrium"]["most"]
    volumes = atrium, edv, 1.03 * diastolic * compliance, venous * direct["venous_compliance"]
    return np.stack([*parameters, *volumes], -1)
