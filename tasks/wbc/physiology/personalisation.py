"""Fitting the circulation to measurements, in two steps. Everything is batched by patient.

Nine numbers cannot fix twelve, so the first step sets some parameters by rule. The second finds the
rest, together with volumes that repeat from beat to beat, by Newton's method.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tasks.wbc.physiology.circulation import CHAMBER, PERIOD, SIDE, Array, Sides, beat
from tasks.wbc.physiology.filling import filling_pressures, usual_mean
from tasks.wbc.physiology.quantities import by_side

INERTANCE = np.array([0.00375, 0.002])
"""Of the aorta and the pulmonary artery. Proximal resistance is their impedance, sqrt(L / C)."""

_TOLERANCE = 1e-5
_NUDGE = 1e-3
_LONGEST_STRIDE = 0.3
_ITERATIONS = 40
_BATCH = 64
_UNKNOWNS = 18


@dataclass(frozen=True)
class Patients:
    sides: Sides
    volumes: Array
    """At the start of every beat."""
    fitted: NDArray[np.bool_]
    """Whether the model reproduces the patient's measurements."""
    resistances: Array
    """Proximal plus distal; or by Ohm's law, where a pressure is measured or cannot be held."""

    def measures(self) -> Array:
        sides, ventricle = self.sides, self.sides["ventricle"]
        heart = ventricle["dead_volume"], 1000 * ventricle["rise"], ventricle["most"]
        vessels = self.resistances, sides["compliance"], sides["proximal"] / sides["distal"]
        return np.stack([*heart, *vessels], -1).reshape(-1, 12)


def personalise(measurements: Array, means: Array | float = np.nan) -> Patients:
    """`means` has each one's wedge, right atrial and pulmonary pressure; NaN if not measured."""
    systolic, diastolic, edv, esv, _ = by_side(measurements)
    means, stroke = np.broadcast_to(means, (len(measurements), 3)), (edv - esv)[:, 0]
    own, held = filling_pressures(diastolic[:, 1], stroke, means[:, :2])
    wanted = np.column_stack([measurements, held])
    with np.errstate(all="ignore"):
        parts = [_fit(wanted[start : start + _BATCH]) for start in range(0, len(wanted), _BATCH)]
    sides, volumes, fitted = map(np.concatenate, zip(*parts, strict=True))
    flow = stroke / PERIOD
    resistances = sides["proximal"] + sides["distal"] + (held - own)[:, ::-1] / flow[:, None]
    # Far from the usual wedge pressure, the model's curve has a higher mean than a patient's.
    mean = np.where(np.isnan(means[:, 2]), usual_mean(systolic, diastolic)[:, 1], means[:, 2])
    is_measured = np.isfinite(means[:, [0, 2]]).any(1)
    resistances[is_measured, 1] = ((mean - own[:, 0]) / flow)[is_measured]
    return Patients(sides, volumes, fitted & (resistances > 0).all(1), resistances)


def set_directly(measurements: Array) -> Sides:
    """The first step: what is the same in everyone, and what follows from a rule."""
    _, _, edv, esv, _ = by_side(measurements)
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
    return sides


def observe(sides: Sides, volumes: Array) -> tuple[Array, Array]:
    """The volumes after a beat, and the nine measurements and two filling pressures it shows."""
    volumes, trace = beat(sides, volumes)
    pressure, size = trace.arterial_pressure, trace.ventricular_volume
    each = pressure.max(-1), trace.diastolic_pressure(), size.max(-1), 1000 * trace.ejection_time()
    seen = np.stack(each, -1).reshape(-1, 8), size[:, 0].min(-1), trace.filling_pressures()
    return volumes, np.column_stack(seen)


def _fit(measurements: Array) -> tuple[Sides, Array, NDArray[np.bool_]]:
    direct = set_directly(measurements)
    unknowns = np.log(_first_guess(measurements, direct)).reshape(-1, _UNKNOWNS)
    slopes = np.zeros((len(unknowns), _UNKNOWNS, _UNKNOWNS))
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
        # The slopes cost a beat for each unknown, so they are kept for as long as they work well.
        stale = going & ~(np.isfinite(earlier) & (worst[rows] < earlier / 2))
        nudged = (unknowns[rows[stale], None] + _NUDGE * np.eye(_UNKNOWNS)).reshape(-1, _UNKNOWNS)
        moved = misfit(rows[stale].repeat(_UNKNOWNS), nudged).reshape(-1, _UNKNOWNS, _UNKNOWNS)
        changes = moved - errors[stale, None]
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
    sides, values = direct.copy(), np.exp(unknowns).reshape(-1, 2, 9)
    ventricle = sides["ventricle"]
    ventricle["most"], ventricle["rise"] = values[..., 0], values[..., 1]
    sides["distal"], sides["compliance"] = values[..., 2], values[..., 3]
    ventricle["least"] = values[..., 4]
    sides["proximal"] = np.sqrt(INERTANCE / sides["compliance"])
    return sides, values[..., 5:]


def _first_guess(measurements: Array, direct: Sides) -> Array:
    systolic, diastolic, edv, esv, ejection = by_side(measurements)
    ventricle, flow = direct["ventricle"], (edv - esv) / PERIOD
    # The wedge pressure is that of the veins, which lie upstream of the left atrium.
    filling = np.maximum(
        measurements[:, 9:] - flow * direct["venous_resistance"][:, 1:] * [1, 0], 1
    )
    venous = filling[:, ::-1] + flow * direct["venous_resistance"]
    pulse = systolic - diastolic
    most = (systolic - 0.1 * pulse) / (esv - ventricle["dead_volume"])
    distal = np.maximum(diastolic + 0.45 * pulse - venous, 0.5) / flow
    compliance = 0.7 * (edv - esv) / pulse
    least = filling / (edv - ventricle["dead_volume"])
    parameters = most, 1.15 * ejection, distal, compliance, least
    atrium = 4 + filling / direct["atrium"]["most"]
    volumes = atrium, edv, 1.03 * diastolic * compliance, venous * direct["venous_compliance"]
    return np.stack([*parameters, *volumes], -1)
