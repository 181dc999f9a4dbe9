"""Virtual patients: synthetic measurements, from health to heart failure and hypertension."""

import csv
from pathlib import Path

import numpy as np
from numpy.random import Generator

from tasks.wbc.data import HEART_RATE
from tasks.wbc.physiology.circulation import Array
from tasks.wbc.physiology.personalisation import personalise
from tasks.wbc.physiology.quantities import MEASUREMENTS, MEASURES, MODEL_HEART_RATE

_SPLITS = ["train"] * 7 + ["validation"] + ["test"] * 2


def draw_patients(count: int, seed: int) -> tuple[Array, Array]:
    """Measurements that the model reproduces, and the measures with which it does."""
    random, found = np.random.default_rng(seed), np.empty((0, len(MEASUREMENTS + MEASURES)))
    while len(found) < count:
        measurements = draw_measurements(count - len(found), random)
        patients = personalise(measurements)
        # No real vessel bed has most of its resistance in the large arteries.
        plausible = patients.fitted & (patients.sides["proximal"] < patients.sides["distal"]).all(1)
        rows = np.column_stack([measurements, patients.measures()])[plausible]
        found = np.concatenate([found, rows])
    return found[:, : len(MEASUREMENTS)], found[:, len(MEASUREMENTS) :]


def draw_measurements(count: int, random: Generator) -> Array:
    def between(low: float, high: float, shape: tuple[float, float] = (1.5, 1.5)) -> Array:
        return low + (high - low) * random.beta(*shape, count)

    stroke, lv_fraction = between(35, 125), between(0.2, 0.76, (2, 1.3))
    rv_fraction = 0.4 * lv_fraction + between(0.16, 0.4)
    aortic = between(48, 108)
    pulmonary = np.exp(between(np.log(5.5), np.log(32), (1.3, 1.8)))
    # A larger stroke takes longer to eject, and a weak ventricle opens its valve later.
    lv_time = 145 + 0.7 * stroke + 140 * lv_fraction + between(-35, 35)
    rv_time = lv_time + between(-25, 50)
    left = (
        aortic + between(22, 62) + 0.15 * stroke * aortic / 75,
        aortic,
        stroke / lv_fraction,
        lv_time,
    )
    right = pulmonary * between(1.5, 2.4) + between(2, 9), pulmonary, stroke / rv_fraction, rv_time
    return np.column_stack([*left, *right, stroke / lv_fraction - stroke]).round(1)


def write_patients(folder: Path, samples: int, seed: int) -> None:
    with (folder / "patients.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["patient", "split", *MEASUREMENTS, *MEASURES, HEART_RATE])
        for index, row in enumerate(np.column_stack(draw_patients(samples, seed))):
            patient, split = f"synthetic-{seed}-{index + 1}", _SPLITS[index % len(_SPLITS)]
            table.writerow(
                [patient, split, *(f"{value:.6g}" for value in (*row, MODEL_HEART_RATE))]
            )
