"""A closed-loop, lumped model of the circulation, in mmHg, mL and seconds.

Blood passes through two like sides, the left heart with the systemic vessels and then the right
with the pulmonary: atrium, valve, ventricle, valve, a three-element Windkessel, veins. A chamber's
pressure is E(t) (V - V0). The state is the eight volumes, so what leaves one enters the next.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[np.float64]

PERIOD = 0.8
STEPS = 400
ATRIUM, VENTRICLE, ARTERIES, VEINS = range(4)

_STEP = PERIOD / STEPS

CHAMBER = np.dtype(
    [
        (name, float)
        for name in ("least", "most", "dead_volume", "onset", "rise", "fall", "softness")
    ]
)
"""Elastance goes from `least` to `most` in `rise` seconds from `onset`, and back in `fall`.
It rises as a quarter sine if `softness` is 0, and as a raised cosine if it is 1."""

SIDE = np.dtype(
    [
        ("atrium", CHAMBER),
        ("ventricle", CHAMBER),
        *((name, float) for name in ("valve", "proximal", "compliance", "distal")),
        *((name, float) for name in ("venous_compliance", "venous_resistance")),
    ]
)
"""`valve`, `proximal` and `distal` are resistances."""

Sides = NDArray[Any]
"""Of the type SIDE and the shape (patients, 2), left then right."""


@dataclass(frozen=True)
class Beat:
    """Arrays of the shape (patients, 2, STEPS + 1)."""

    ventricular_volume: Array
    ventricular_pressure: Array
    arterial_pressure: Array
    opening: Array
    """How far the ventricle's pressure exceeds that in the Windkessel. Above 0 it ejects."""
    atrial_pressure: Array
    venous_pressure: Array

    def filling_pressures(self) -> Array:
        """The means in the lungs' veins, which a wedged catheter reads, and the right atrium."""
        both = self.venous_pressure[:, 1, 1:], self.atrial_pressure[:, 1, 1:]
        return np.asarray(np.stack(both, 1).mean(-1))

    # Both place the valve's movements between steps, so that they vary smoothly with parameters.

    def ejection_time(self) -> Array:
        before, after = self.opening[..., :-1], self.opening[..., 1:]
        open_part = np.maximum(before, 0) + np.maximum(after, 0)
        return np.asarray(_STEP * (open_part / (np.abs(before) + np.abs(after))).sum(-1))

    def diastolic_pressure(self) -> Array:
        """In the arteries, as the valve opens."""
        around = (self.opening > 0).argmax(-1)[..., None] + [-1, 0]
        opening = np.take_along_axis(self.opening, around, -1)
        windkessel = np.take_along_axis(self.ventricular_pressure, around, -1) - opening
        return np.asarray((windkessel * abs(opening[..., ::-1])).sum(-1) / abs(opening).sum(-1))


def beat(sides: Sides, volumes: Array) -> tuple[Array, Beat]:
    """One heartbeat from volumes of the shape (patients, 2, 4). Gives those at its end too."""
    volumes, trace = volumes.copy(), np.empty((6, *sides.shape, STEPS + 1))
    _integrate(sides, volumes, trace)
    return volumes, Beat(*trace)


@njit
def _elastance(chamber: Any, time: float) -> float:
    phase = time - chamber.onset if time >= chamber.onset else time - chamber.onset + PERIOD
    active = 0.0
    if phase < chamber.rise:
        sine = math.sin(math.pi / 2 * phase / chamber.rise)
        active = sine + chamber.softness * (sine * sine - sine)
    elif phase < chamber.rise + chamber.fall:
        active = math.cos(math.pi / 2 * (phase - chamber.rise) / chamber.fall) ** 2
    return float(chamber.least + (chamber.most - chamber.least) * active)


@njit
def _set_elastances(sides: Any, time: float, elastances: Array) -> None:
    for index in range(2):
        elastances[index, ATRIUM] = _elastance(sides[index].atrium, time)
        elastances[index, VENTRICLE] = _elastance(sides[index].ventricle, time)


@njit(error_model="numpy", inline="always")
def _pressures(side: Any, elastances: Array, volumes: Array, index: int) -> tuple[float, ...]:
    return (
        elastances[index, ATRIUM] * (volumes[index, ATRIUM] - side.atrium.dead_volume),
        elastances[index, VENTRICLE] * (volumes[index, VENTRICLE] - side.ventricle.dead_volume),
        volumes[index, ARTERIES] / side.compliance,
        volumes[index, VEINS] / side.venous_compliance,
    )


@njit(error_model="numpy", inline="always")
def _set_rates(sides: Any, elastances: Array, volumes: Array, rates: Array) -> None:
    left = _pressures(sides[0], elastances, volumes, 0)
    right = _pressures(sides[1], elastances, volumes, 1)
    returning = (
        (left[VEINS] - right[ATRIUM]) / sides[0].venous_resistance,
        (right[VEINS] - left[ATRIUM]) / sides[1].venous_resistance,
    )
    for index in range(2):
        side, (atrium, ventricle, arteries, veins) = sides[index], (left, right)[index]
        filling = max(atrium - ventricle, 0.0) / side.valve
        ejection = max(ventricle - arteries, 0.0) / (side.valve + side.proximal)
        run_off = (arteries - veins) / side.distal
        rates[index, ATRIUM] = returning[1 - index] - filling
        rates[index, VENTRICLE] = filling - ejection
        rates[index, ARTERIES] = ejection - run_off
        rates[index, VEINS] = run_off - returning[index]


@njit(error_model="numpy", nogil=True)
def _integrate(all_sides: Any, all_volumes: Array, trace: Array) -> None:
    """Classical Runge-Kutta, in place."""
    elastances, (trial, rates, change) = np.empty((2, 2)), np.empty((3, 2, 4))
    for patient in range(len(all_sides)):
        sides, volumes = all_sides[patient], all_volumes[patient]
        _set_elastances(sides, 0.0, elastances)
        for step in range(STEPS + 1):
            for index in range(2):
                side = sides[index]
                atrium, ventricle, arteries, veins = _pressures(side, elastances, volumes, index)
                behind_valve = side.proximal / (side.valve + side.proximal)
                trace[0, patient, index, step] = volumes[index, VENTRICLE]
                trace[1, patient, index, step] = ventricle
                trace[2, patient, index, step] = arteries + behind_valve * max(
                    ventricle - arteries, 0.0
                )
                trace[3, patient, index, step] = ventricle - arteries
                trace[4, patient, index, step], trace[5, patient, index, step] = atrium, veins
            if step == STEPS:
                break
            for stage in range(4):
                if stage % 2:
                    _set_elastances(sides, (step + (stage + 1) / 4) * _STEP, elastances)
                _set_rates(sides, elastances, trial if stage else volumes, rates)
                weight, reach = (1, 2, 2, 1)[stage] / 6, (0.5, 0.5, 1.0, 0.0)[stage]
                for index in range(2):
                    for part in range(4):
                        moved = _STEP * rates[index, part]
                        change[index, part] = weight * moved + (change[index, part] if stage else 0)
                        trial[index, part] = volumes[index, part] + reach * moved
            for index in range(2):
                for part in range(4):
                    volumes[index, part] += change[index, part]
