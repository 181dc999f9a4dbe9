"""Synthetic angiograms: a drawn coronary tree over a drawn chest. They show no real patient.

Positions are (x, y) in fractions of the frame, from its top left.
"""

import csv
from functools import cache
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.interpolate import CubicSpline

from tasks.intake.labelled_images import TABLE

Array = NDArray[np.floating]

_SIDE = 256
_OVERSAMPLING = 2
_X = np.linspace(0, 1, _SIDE, dtype=np.float32)
_Y = _X[:, None]

# The main vessels in two usual projections of each artery. The first point is the ostium.
_VIEWS = {
    "LCA": [
        [
            [(0.22, 0.27), (0.36, 0.24), (0.58, 0.24), (0.78, 0.40), (0.88, 0.68)],
            [(0.22, 0.27), (0.34, 0.28), (0.38, 0.48), (0.46, 0.70), (0.64, 0.84)],
            [(0.22, 0.27), (0.36, 0.27), (0.52, 0.42), (0.70, 0.62)],
        ],
        [
            [(0.28, 0.14), (0.40, 0.18), (0.50, 0.40), (0.54, 0.66), (0.62, 0.92)],
            [(0.28, 0.14), (0.42, 0.15), (0.62, 0.20), (0.78, 0.36), (0.84, 0.52)],
            [(0.28, 0.14), (0.42, 0.20), (0.62, 0.38), (0.76, 0.66)],
        ],
    ],
    "RCA": [
        [[(0.46, 0.20), (0.28, 0.26), (0.20, 0.50), (0.30, 0.76), (0.56, 0.78), (0.78, 0.60)]],
        [[(0.40, 0.16), (0.28, 0.30), (0.22, 0.56), (0.28, 0.78), (0.52, 0.70), (0.82, 0.76)]],
    ],
}


def write_angiograms(folder: Path, samples: int, seed: int) -> None:
    """Each invented patient has one frame of each artery."""
    (folder / "images").mkdir()
    with (folder / TABLE).open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "patient"])
        for index in range(samples):
            label = list(_VIEWS)[index % 2]
            path = f"images/{index + 1:05}.png"
            frame = draw_angiogram(label, np.random.default_rng([seed, index]))
            Image.fromarray(frame).save(folder / path, compress_level=1)
            table.writerow([path, label, f"synthetic-{seed}-{index // 2 + 1}"])


def draw_angiogram(label: str, random: Generator) -> NDArray[np.uint8]:
    attenuation = _chest(random) + random.uniform(0.5, 1.1) * _arteries(label, random)
    brightness = random.uniform(150, 220) * np.exp(attenuation.min() - attenuation)
    grain = ndimage.gaussian_filter(random.standard_normal((_SIDE, _SIDE), np.float32), 0.5)
    frame = brightness + random.uniform(0.3, 0.7) * np.sqrt(brightness) * grain
    if random.random() < 0.3:
        inside = np.maximum(abs(_X - 0.5), abs(_Y - 0.5)) < random.uniform(0.44, 0.49)
        frame *= 0.08 + 0.92 * ndimage.gaussian_filter(inside.astype(float), 1.5)
    return np.asarray(np.clip(frame, 0, 255), np.uint8)


def _chest(random: Generator) -> Array:
    def dome(x: float, y: float, radius: float, blur: float) -> Array:
        inside: Array = (1 + np.tanh((radius - np.sqrt((_X - x) ** 2 + (_Y - y) ** 2)) / blur)) / 2
        return inside

    uniform = random.uniform
    heart = dome(uniform(0.3, 0.6), uniform(0.5, 0.7), uniform(0.4, 0.55), 0.06)
    diaphragm = dome(uniform(0.1, 0.9), uniform(1.2, 1.6), 0.7, 0.015)
    column = np.exp(-np.square(((_X - uniform(0, 1) - uniform(-0.1, 0.1) * _Y) / 0.11) ** 2))
    spine = column * (1 - 0.6 * np.sin(uniform(16, 22) * _Y + uniform(0, 3)) ** 8)
    ribs = np.sin(uniform(11, 15) * (_Y + uniform(-0.6, 0.6) * _X**2) + uniform(0, 3)) ** 2
    coarse = Image.fromarray(random.normal(size=(12, 12)).astype(np.float32))
    tissue = np.asarray(coarse.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC))
    weights = uniform([0.1, 0.1, 0, 0.02, 0.01], [0.4, 0.4, 0.25, 0.1, 0.04]).tolist()
    layers = zip((heart, diaphragm, spine, ribs**2, tissue), weights, strict=True)
    return np.asarray(sum(weight * layer for layer, weight in layers))


def _arteries(label: str, random: Generator) -> Array:
    """How much contrast each pixel's ray passes through, from 0 to 1."""
    canvas = Image.new("L", (_SIDE * _OVERSAMPLING,) * 2)
    pen = ImageDraw.Draw(canvas)
    pose = random.uniform(0.8, 1.1) * _rotation(random.normal(0, 0.2))
    centre = random.normal(0.5, 0.05, 2)
    for vessel in _VIEWS[label][random.integers(2)]:
        points = np.array(vessel)
        points[1:] += random.normal(0, 0.025, points[1:].shape)
        points = (points - 0.5) @ pose + centre
        _grow(pen, points, random.uniform(0.018, 0.028), 2, random)
    ostium = points[0]
    bend = ostium + random.normal((-0.12 if label == "LCA" else 0.08, -0.02), 0.03)
    _stroke(pen, _curve(np.array([ostium, bend, (bend[0] + random.normal(0, 0.08), -0.1)])), 0.011)
    thickness = np.asarray(canvas.reduce(_OVERSAMPLING), np.float32) / 255
    return np.asarray(ndimage.gaussian_filter(thickness, random.uniform(0.6, 1.1)))


def _grow(
    pen: ImageDraw.ImageDraw, points: Array, width: float, generations: int, random: Generator
) -> None:
    path = _curve(points)
    widths = width * np.linspace(1, 0.3, len(path))
    for _ in range(random.integers(2, 5) if generations else 0):
        fork = random.integers(len(path) // 5, len(path) - 2)
        heading = path[fork + 1] - path[fork]
        turn = _rotation(random.choice([-1, 1]) * random.uniform(0.4, 1.1))
        stride = heading @ turn / np.hypot(*heading) * random.uniform(0.02, 0.04) * generations
        strides = stride + random.normal(0, 0.008 * generations, (4, 2))
        branch = np.cumsum([path[fork], *strides], axis=0)
        _grow(pen, branch, 0.55 * widths[fork], generations - 1, random)
    stenosis = np.exp(-(((np.arange(len(path)) - random.uniform(0, 2 * len(path))) / 1.5) ** 2))
    _stroke(pen, path, widths * (1 - 0.6 * stenosis))


def _stroke(pen: ImageDraw.ImageDraw, path: Array, widths: Array | float) -> None:
    pixels = _SIDE * _OVERSAMPLING
    points, sizes = (path * pixels).tolist(), np.broadcast_to(widths, len(path)).tolist()
    for start, end, width in zip(points, points[1:], sizes, strict=False):
        shade = round(255 * min(1, 0.25 + width / 0.025))
        pen.line(start + end, shade, max(1, round(width * pixels)))
        pen.circle(end, width * pixels / 2.4, shade)


def _curve(points: Array) -> Array:
    return _spline_weights(len(points)) @ points


@cache
def _spline_weights(count: int) -> Array:
    along = np.linspace(0, count - 1, 6 * count)
    return np.asarray(CubicSpline(np.arange(count), np.eye(count))(along))


def _rotation(angle: float) -> Array:
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
