"""Simulating a low-dose scan of an image."""

import zlib

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from tasks.ct.operators.geometry import WATER, Geometry
from tasks.ct.operators.projection import project


def scan(
    image: Tensor, geometry: Geometry, photons: float, random: Generator | None = None
) -> Tensor:
    """Line integrals with Poisson noise. Without `random`, an image always gets the same noise."""
    random = random or np.random.default_rng(zlib.crc32(image.numpy().tobytes()))
    counts = random.poisson(photons * torch.exp(-WATER * project(image, geometry)).double().numpy())
    return torch.from_numpy(-np.log(np.maximum(counts, 1) / photons)).float()
