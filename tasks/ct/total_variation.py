"""Least squares with total variation (TV), in few passes of the projector.

Projecting and back-projecting is nearly a convolution. Each pass therefore solves the whole problem
with that convolution in its place, by ADMM and FFTs, and the next corrects it by the true gradient.
This is FISTA in the convolution's metric, so it has the same minimum as in any other.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor, fft

from tasks.ct.operators.geometry import WATER, Geometry
from tasks.ct.operators.projection import back_project, operator_norm, project

SETTLED_HU = 1.0
"""It stops when a pass changes the image by less, as a root mean square."""

_MOST_PASSES = 300
_ADMM_STEPS = 12
_USUAL_EDGE = 0.03
"""Between neighbouring pixels. It sets how fast ADMM converges, and not where to."""


def total_variation(
    sinograms: Tensor, geometry: Geometry, weight: float, start: Tensor, settled: float = SETTLED_HU
) -> Tensor:
    """Minimise |A x - y|² / 2 + weight TV(x) over x >= 0, for A of norm 1."""
    step, measured = 1 / operator_norm(geometry) ** 2, sinograms / WATER
    metric = _metric(geometry).to(sinograms.device)
    smoothing, lifting = weight / _USUAL_EDGE, float(metric.median())
    system = metric + smoothing * _laplacian(geometry.size).to(metric) + lifting
    image = ahead = positive = start
    edges, momentum = _gradient(start), 1.0
    edge_gap, sign_gap = torch.zeros_like(edges), torch.zeros_like(start)
    for _ in range(_MOST_PASSES):
        slope = step * back_project(project(ahead, geometry) - measured, geometry)
        wanted = metric * fft.rfft2(ahead) - fft.rfft2(slope)
        for _ in range(_ADMM_STEPS):
            pull = lifting * (positive - sign_gap) - smoothing * _divergence(edges - edge_gap)
            free = fft.irfft2((wanted + fft.rfft2(pull)) / system)
            raw = _gradient(free) + edge_gap
            edges = raw * (1 - _USUAL_EDGE / torch.hypot(*raw)).clamp(min=0)
            positive = (free + sign_gap).clamp(min=0)
            edge_gap, sign_gap = raw - edges, sign_gap + free - positive
        change, image = positive - image, positive
        if 1000 * change.square().mean().sqrt() < settled:
            break
        earlier, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        ahead = image + (earlier - 1) / momentum * change
    return image


@lru_cache(maxsize=4)
def _metric(geometry: Geometry) -> Tensor:
    """The convolution's spectrum, raised until it bounds the true operator, by power iteration."""
    down, across = fft.fftfreq(geometry.size)[:, None], fft.rfftfreq(geometry.size)
    radius = (down**2 + across**2 + (0.4 / geometry.size) ** 2).sqrt()
    shape: Tensor = (down.sinc() * across.sinc()).square() / radius
    probe = torch.randn(geometry.size, geometry.size, generator=torch.Generator().manual_seed(0))
    for _ in range(4):
        blurred = back_project(project(probe / probe.norm(), geometry), geometry)
        probe = fft.irfft2(fft.rfft2(blurred) / shape)
    return shape * 1.2 * float(probe.norm()) / operator_norm(geometry) ** 2


def _laplacian(size: int) -> Tensor:
    down, across = fft.fftfreq(size)[:, None], fft.rfftfreq(size)
    return 4 * (torch.sin(math.pi * down).square() + torch.sin(math.pi * across).square())


def _gradient(image: Tensor) -> Tensor:
    return torch.stack([image.roll(-1, axis) - image for axis in (-2, -1)])


def _divergence(field: Tensor) -> Tensor:
    return field[0] - field[0].roll(1, -2) + field[1] - field[1].roll(1, -1)
