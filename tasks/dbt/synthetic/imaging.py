"""A compressed breast as tomosynthesis shows it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, ndimage, special
from scipy.spatial.transform import Rotation

from tasks.dbt.synthetic.compression import Compressed
from tasks.dbt.synthetic.tissue import Breast, Field, Lump
from tasks.dbt.view import Boxes

HALF_ARC_DEGREES = 25
BITS = 10


@dataclass(frozen=True)
class Exposure:
    pixels: NDArray[np.uint16]
    """Laid out as a left breast is shown."""
    masses: Boxes


def expose(breast: Breast, degrees: float, oblique: bool, random: Generator) -> Exposure:
    compressed = Compressed.squeeze(breast, degrees, oblique, random)
    density = np.maximum(compressed.carry(breast.density), compressed.muscle)
    masses = []
    for lump in sorted(breast.lumps, key=lambda lump: lump.is_mass):
        box = _embed(lump, compressed.position_of(lump.place), density, random)
        masses += [box] if lump.is_mass else []
    inside = compressed.inside
    skin = inside & ~ndimage.minimum_filter(inside, (1, 3, 3), mode="nearest")
    # Scanners even out the breast's thickness, so the air does not darken its rim.
    blurred = limited_angle(np.where(inside, np.maximum(density, skin), density[inside].mean()))
    noisy = blurred + random.uniform(0.02, 0.04) * random.standard_normal(inside.shape, np.float32)
    pixels = np.clip(220 + random.uniform(280, 360) * noisy, 1, 2**BITS - 1) * inside
    return Exposure(pixels.astype(np.uint16), np.array(masses).reshape(-1, 2, 3))


def limited_angle(volume: Field) -> Field:
    """Keep the wedge of frequencies that a tube measures on its arc along the chest wall."""
    slices, rows, _ = volume.shape
    padded = fft.next_fast_len(slices + 16)
    through, along = fft.fftfreq(padded)[:, None], fft.rfftfreq(rows)
    reach = along * np.tan(np.radians(HALF_ARC_DEGREES)) + 0.5 / padded
    wedge = np.exp(-((through / reach) ** 4)).astype(np.float32)[..., None]
    spectrum = fft.rfftn(volume - volume.mean(), (padded, rows), (0, 1)) * wedge
    return np.asarray(fft.irfftn(spectrum, (padded, rows), (0, 1))[:slices] + volume.mean())


def _embed(lump: Lump, centre: NDArray[np.float64], density: Field, random: Generator) -> Boxes:
    """Put it in place of the tissue there, and give its box. Each view turns it anew."""
    reach = 1.6 * lump.radii_mm.max() + 3
    low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach, density.shape)
    near = tuple(map(slice, low.astype(int), high.astype(int)))
    offsets = np.moveaxis(np.mgrid[near], 0, -1) + 0.5 - centre
    own = offsets @ Rotation.from_quat(random.normal(size=4)).as_matrix() / lump.radii_mm
    radius = np.linalg.norm(own, axis=-1) + 1e-6
    direction = own / radius[..., None]
    waves = np.cos(direction @ random.normal(0, 2.5, (3, 6)) + random.uniform(0, 7, 6))
    beyond_mm = (radius - 1 - lump.lobulation * waves.sum(-1) / 3**0.5) * lump.radii_mm.mean()
    body = special.expit(-2 * beyond_mm / lump.edge_mm)
    share = body
    for axis in random.normal(size=(lump.spicules, 3)):
        cosine = direction @ axis / np.linalg.norm(axis)
        aside_mm = radius * lump.radii_mm.mean() * np.sqrt(np.maximum(1 - cosine**2, 0))
        spicule = np.exp(-(aside_mm**2)) * (cosine > 0) * np.clip(2 * (1.6 - radius), 0, 1)
        share = np.maximum(share, spicule)
    density[near] += share * (lump.density - density[near])
    voxels = offsets[body >= min(0.5, body.max())] + centre
    first, last = voxels.min(0) - 0.5, voxels.max(0) + 0.5
    return np.array([(first + last) / 2, last - first])
