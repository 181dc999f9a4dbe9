"""Synthetic slices: chests and abdomens made of ellipses. They show no real patient."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from pydicom import Dataset
from scipy import ndimage

from tasks.ct.writing import write_series
from tasks.intake.decoding import Plane

_SIDE = 256
_SLICES_A_PATIENT = 2
_Y, _X = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j]


def write_phantoms(folder: Path, samples: int, seed: int) -> None:
    for number, start in enumerate(range(0, samples, _SLICES_A_PATIENT), 1):
        random, count = (
            np.random.default_rng([seed, number]),
            min(_SLICES_A_PATIENT, samples - start),
        )
        patient = Dataset()
        patient.PatientID = patient.PatientName = f"synthetic-{seed}-{number}"
        planes = [Plane.axial(_SIDE, pixel_mm=1.0, height_mm=100 * index) for index in range(count)]
        volume = np.stack([draw_phantom(random) for _ in planes])
        write_series(
            folder / patient.PatientID, volume, planes, [patient] * count, "Synthetic phantom"
        )


def draw_phantom(random: Generator) -> NDArray[np.int16]:
    uniform, units = random.uniform, np.full(_X.shape, -1000.0)
    # Bending the grid keeps the shapes from being exact ellipses.
    x, y = (
        axis + 2 * ndimage.gaussian_filter(random.normal(size=_X.shape), 24) for axis in (_X, _Y)
    )
    x, y = x / uniform(0.75, 0.98), y / uniform(0.55, 0.8)

    def paint(level: float, centre: tuple[float, float], width: float, height: float) -> None:
        units[((x - centre[0]) / width) ** 2 + ((y - centre[1]) / height) ** 2 < 1] = level

    def scatter(count: int, levels: tuple[float, float], sizes: tuple[float, float]) -> None:
        for _ in range(count):
            paint(uniform(*levels), (uniform(-0.6, 0.6), uniform(-0.45, 0.45)), *uniform(*sizes, 2))

    paint(-100, (0, 0), 1, 1)
    paint(45, (0, 0), uniform(0.85, 0.95), uniform(0.82, 0.92))
    if random.random() < 0.5:
        for side in (-1, 1):
            paint(uniform(-880, -750), (0.42 * side, 0), uniform(0.27, 0.35), uniform(0.5, 0.62))
        paint(uniform(40, 200), (0.1, -0.2), 0.27, 0.33)
        scatter(60, (-100, 80), (0.005, 0.025))
    else:
        scatter(12, (-90, 160), (0.08, 0.25))
        scatter(4, (-1000, -900), (0.02, 0.08))
        scatter(15, (0, 250), (0.01, 0.04))
    for angle in np.linspace(0, 2 * np.pi, 12, endpoint=False) + uniform(0, 0.2, 12):
        paint(uniform(400, 900), (0.82 * np.cos(angle), 0.78 * np.sin(angle)), 0.035, 0.04)
    paint(uniform(600, 1000), (0, 0.55), 0.13, 0.17)
    paint(uniform(150, 300), (0, 0.55), 0.11, 0.14)
    return np.asarray(ndimage.gaussian_filter(units, 0.6).round(), np.int16)
