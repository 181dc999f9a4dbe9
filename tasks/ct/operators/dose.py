"""Simulating a low-dose scan of an image."""

import zlib

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from tasks.ct.operators.geometry import WATER, Geometry
from tasks.ct.operators.projection import project

_SPREAD_OF_MEDIAN = 1.4826


def scan(image: Tensor, geometry: Geometry, photons: float) -> Tensor:
    """An image always gets the same noise."""
    random = np.random.default_rng(zlib.crc32(image.numpy().tobytes()))
    return with_noise(line_integrals(image, geometry), photons, random)


def line_integrals(image: Tensor, geometry: Geometry) -> Tensor:
    return WATER * project(image, geometry)


def with_noise(clean: Tensor, photons: float, random: Generator) -> Tensor:
    counts = random.poisson(photons * torch.exp(-clean).double().numpy())
    return torch.from_numpy(-np.log(np.maximum(counts, 1) / photons)).float()


def photons_in(sinogram: Tensor) -> float:
    """Judged by the noise in the outermost detectors, which see air."""
    steps = sinogram[..., [0, 1, -2, -1]].diff(dim=-2)
    return float(2 / (_SPREAD_OF_MEDIAN * steps.abs().median()).square())
