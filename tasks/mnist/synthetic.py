"""Synthetic digits: one typeface, slanted, bent and thickened at random. Nobody wrote them."""

from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from tasks.mnist.data import centre_digit, write_idx

_CANVAS = 56


def write_digits(folder: Path, samples: int, seed: int) -> None:
    random, font = np.random.default_rng(seed), ImageFont.load_default(40)
    glyphs = []
    for digit in range(10):
        canvas = Image.new("L", (_CANVAS, _CANVAS))
        ImageDraw.Draw(canvas).text((_CANVAS / 2, _CANVAS / 2), str(digit), 255, font, anchor="mm")
        glyphs.append(np.asarray(canvas, np.float32))
    labels = random.integers(10, size=samples, dtype=np.uint8)
    write_idx(folder / "digits-labels-idx1-ubyte", labels)
    images = np.stack([_distort(glyphs[label], random) for label in labels])
    write_idx(folder / "digits-images-idx3-ubyte", images)


def _distort(glyph: NDArray[np.float32], random: Generator) -> NDArray[np.uint8]:
    places = np.mgrid[:_CANVAS, :_CANVAS] - _CANVAS / 2
    slanted = np.tensordot(np.eye(2) + random.uniform(-0.3, 0.3, (2, 2)), places, 1)
    bends = 30 * ndimage.gaussian_filter(random.normal(size=places.shape), (0, 6, 6))
    bent = ndimage.map_coordinates(glyph, slanted + bends + _CANVAS / 2, order=1)
    return centre_digit(ndimage.maximum_filter(bent, random.integers(1, 4)))
