"""FBP and TV-regularised reconstruction, each with its one parameter tuned on given slices."""

import math
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from tasks.ct.operators.fbp import filtered_back_projection, hann_window
from tasks.ct.operators.geometry import WATER, Geometry
from tasks.ct.operators.projection import back_project, operator_norm, project
from tasks.ct.quality import psnr

Method = Callable[[Tensor], Tensor]

TV_ITERATIONS = 100
_PROX_ITERATIONS = 3
_MOST_STEPS = 12


def fbp(sinograms: Tensor, geometry: Geometry, cut_off: float) -> Tensor:
    """Nothing attenuates less than air, which TV knows too."""
    return filtered_back_projection(sinograms, geometry, hann_window(geometry, cut_off)).clamp(
        min=0
    )


def total_variation(
    sinograms: Tensor, geometry: Geometry, weight: float, iterations: int = TV_ITERATIONS
) -> Tensor:
    """Minimise |A x - y|² / 2 + weight TV(x) over x >= 0, for A of norm 1, by FISTA from FBP."""
    step, measured = 1 / operator_norm(geometry) ** 2, sinograms / WATER
    image = ahead = fbp(sinograms, geometry, cut_off=0.8)
    dual, momentum = image.new_zeros((2, *image.shape)), 1.0
    for _ in range(iterations):
        descended = ahead - step * back_project(project(ahead, geometry) - measured, geometry)
        # The proximal step, by projected gradients on its dual, which is kept from the last.
        for _ in range(_PROX_ITERATIONS):
            dual += _gradient((descended + weight * _divergence(dual)).clamp(min=0)) / (8 * weight)
            dual /= torch.hypot(*dual).clamp(min=1)
        following = (descended + weight * _divergence(dual)).clamp(min=0)
        earlier, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        image, ahead = following, following + (earlier - 1) / momentum * (following - image)
    return image


def tune_baselines(sinograms: Tensor, images: Tensor, geometry: Geometry) -> dict[str, Method]:
    def best(
        method: Callable[[Tensor, Geometry, float], Tensor], start: float, factor: float
    ) -> float:
        return _climb(
            lambda x: psnr(method(sinograms, geometry, x).cpu(), images).mean().item(),
            start,
            factor,
        )

    return {
        "fbp": partial(fbp, geometry=geometry, cut_off=best(fbp, 1.2, 1.3)),
        "tv": partial(total_variation, geometry=geometry, weight=best(total_variation, 3e-4, 2)),
    }


def _climb(score: Callable[[float], float], start: float, factor: float) -> float:
    """Step by `factor` to the best, and then to the top of the parabola through its neighbours."""
    at = cache(lambda steps: score(start * factor**steps))
    steps = 0
    while abs(steps) < _MOST_STEPS:
        if (better := max((steps, steps - 1, steps + 1), key=at)) == steps:
            below, top, above = at(steps - 1), at(steps), at(steps + 1)
            rest = (above - below) / (2 * (2 * top - below - above) + 1e-12)
            return float(start * factor ** (steps + rest))
        steps = better
    return start * factor**steps


def _gradient(image: Tensor) -> Tensor:
    down, across = image.diff(dim=-2), image.diff(dim=-1)
    return torch.stack([functional.pad(down, (0, 0, 0, 1)), functional.pad(across, (0, 1))])


def _divergence(field: Tensor) -> Tensor:
    down, across = functional.pad(field[0], (0, 0, 1, 0)), functional.pad(field[1], (1, 0))
    return down.diff(dim=-2) + across.diff(dim=-1)
