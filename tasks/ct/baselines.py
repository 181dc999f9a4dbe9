"""FBP and TV-regularised reconstruction, each with its one parameter tuned on given slices."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

from torch import Tensor

from tasks.ct.operators.fbp import filtered_back_projection, hann_window
from tasks.ct.operators.geometry import Geometry
from tasks.ct.quality import psnr
from tasks.ct.total_variation import SETTLED_HU, total_variation

Method = Callable[[Tensor], Tensor]
Slice = TypeVar("Slice")

_MOST_STEPS = 12
_TUNING_PIXELS = 2 * 512**2


def fbp(sinograms: Tensor, geometry: Geometry, cut_off: float) -> Tensor:
    """Nothing attenuates less than air, which TV knows too."""
    return filtered_back_projection(sinograms, geometry, hann_window(geometry, cut_off)).clamp(
        min=0
    )


def tv(sinograms: Tensor, geometry: Geometry, weight: float, settled: float = SETTLED_HU) -> Tensor:
    return total_variation(sinograms, geometry, weight, fbp(sinograms, geometry, 0.4), settled)


def few_enough(slices: Sequence[Slice], geometry: Geometry) -> Sequence[Slice]:
    """To tune on. Two large slices hold more pixels than eight small ones."""
    most = max(_TUNING_PIXELS // geometry.size**2, 1)
    return slices[:: max(-(-len(slices) // most), 1)]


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
        "fbp": partial(fbp, geometry=geometry, cut_off=best(fbp, 0.7, 1.3)),
        "tv": partial(tv, geometry=geometry, weight=best(tv, 2.5e-4, 1.6)),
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
