"""The uncompressed breast: its glands, ligaments and vessels, and what lies among them.

Its coordinates run upwards, outwards and from the chest wall to the nipple, each over the
breast's own radius, so that the breast is half of the unit ball.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, ndimage

Field = NDArray[np.float32]

GRID = (96, 96, 56)
_MASS_COUNTS = {0: 0.2, 1: 0.65, 2: 0.15}
_LEAST_APART = 0.45


@dataclass(frozen=True)
class Lump:
    """Stiffer than the tissue around it, so compression moves it and leaves its shape."""

    place: NDArray[np.float64]
    radii_mm: NDArray[np.float64]
    density: float
    """Above that of fat, where a gland's is 1."""
    edge_mm: float
    lobulation: float
    spicules: int
    is_mass: bool


@dataclass(frozen=True)
class Breast:
    radius_mm: float
    length_mm: float
    density: Field
    lumps: list[Lump]

    @classmethod
    def grow(cls, random: Generator) -> Self:
        up, out, forward = np.ogrid[
            -1 : 1 : GRID[0] * 1j, -1 : 1 : GRID[1] * 1j, : 1 : GRID[2] * 1j
        ]
        # Glands gather behind the nipple and in the upper outer quadrant.
        remoteness = (up - 0.1) ** 2 + (out - 0.1) ** 2 + (forward - 0.5) ** 2
        glands = power_law_noise(GRID, 2, random) + random.uniform(-0.4, 0.6) - 1.5 * remoteness
        ligaments = np.exp(-((power_law_noise(GRID, 3, random) / 0.1) ** 2))
        density = np.maximum(np.clip(0.5 + 2 * glands, 0, 1), 0.5 * ligaments)
        density = np.maximum(density, _vessels(random)).astype(np.float32)
        lumps = [*_masses(random), *_distractors(random)]
        return cls(random.uniform(52, 66), random.uniform(62, 85), density, lumps)


def power_law_noise(shape: tuple[int, ...], slope: float, random: Generator) -> Field:
    """With variance 1, and amplitudes that fall as the frequency to the power of `slope`."""
    axes = np.meshgrid(
        *map(fft.fftfreq, shape[:-1]), fft.rfftfreq(shape[-1]), indexing="ij", sparse=True
    )
    squared = np.asarray(sum(axis**2 for axis in axes), np.float32) + np.float32(0.03**2)
    spectrum = fft.rfftn(random.standard_normal(shape, np.float32)) * squared ** (-slope / 2)
    noise = fft.irfftn(spectrum, shape)
    return np.asarray((noise - noise.mean()) / noise.std())


def _vessels(random: Generator) -> Field:
    paths = np.zeros(GRID, np.float32)
    for _ in range(12):
        headings = ndimage.gaussian_filter1d(random.normal(size=(200, 3)), 12, 0)
        headings[:, 2] += 0.1
        steps = 0.5 * headings / np.linalg.norm(headings, axis=1, keepdims=True)
        points = (random.uniform(0.1, 0.9, 3) * GRID * [1, 1, 0.2] + steps.cumsum(0)).astype(int)
        paths[tuple(points[((points >= 0) & (points < GRID)).all(1)].T)] = random.uniform(3, 7)
    return np.asarray(np.minimum(ndimage.gaussian_filter(paths, 0.9), 1.2))


def _masses(random: Generator) -> list[Lump]:
    masses: list[Lump] = []
    count = random.choice(list(_MASS_COUNTS), p=list(_MASS_COUNTS.values()))
    while len(masses) < count:
        place, radius = _place(random), np.exp(random.uniform(np.log(4), np.log(11)))
        if all(np.linalg.norm(place - other.place) > _LEAST_APART for other in masses):
            masses.append(
                Lump(
                    place,
                    radii_mm=radius * random.uniform(0.85, 1.15, 3),
                    density=random.uniform(1.2, 1.7),
                    edge_mm=random.uniform(0.3, 0.9),
                    lobulation=random.uniform(0.03, 0.12),
                    spicules=int(random.integers(2) * random.integers(8, 20)),
                    is_mass=True,
                )
            )
    return masses


def _distractors(random: Generator) -> list[Lump]:
    """Islands as large and bright as masses, but with vague edges; and calcifications."""
    islands = [
        Lump(
            _place(random),
            radii_mm=random.uniform(3.5, 8) * random.uniform([0.7, 0.9, 1], [1, 1.1, 1.5]),
            density=random.uniform(1.4, 2.4),
            edge_mm=random.uniform(2, 3.5),
            lobulation=random.uniform(0.15, 0.3),
            spicules=0,
            is_mass=False,
        )
        for _ in range(random.integers(3, 9))
    ]
    calcifications = [
        Lump(
            _place(random),
            np.full(3, random.uniform(0.8, 2)),
            random.uniform(3, 6),
            0.3,
            0,
            0,
            False,
        )
        for _ in range(random.integers(0, 5))
    ]
    return islands + calcifications


def _place(random: Generator) -> NDArray[np.float64]:
    while np.linalg.norm(place := random.uniform([-1, -1, 0.15], 1)) > 0.78:
        pass
    return place
