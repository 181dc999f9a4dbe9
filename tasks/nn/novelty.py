"""Whether an image is unlike a federation's, by the statistics of its texture.

They do not depend on the network, so the sites' moments average to exactly the pooled ones.
"""

import zlib

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tasks.nn.variation import as_from_other_scanners

_SCALES = 4
_SIZE = 3 * _SCALES
_LEAST_SPREAD = 0.08
"""Added to each statistic's, so that a few similar images do not make all others strange."""
_FURTHEST = 6.5
"""In Mahalanobis distance. About 3 is usual."""
_VARIATIONS = 2
_TINY = 1e-6


def texture(image: Tensor, field: Tensor | None = None) -> Tensor:
    """Of one standardised image: the strength, skew and sparsity of its detail at each scale."""
    image = image.float()[None, None]
    outside = torch.zeros_like(image) if field is None else (~field).float()[None, None]
    found = []
    for _ in range(_SCALES):
        smooth = functional.avg_pool2d(functional.pad(image, (1, 1, 1, 1), "replicate"), 3, 1)
        # The field's own edge is no texture.
        outside = functional.max_pool2d(outside, 3, 1, 1)
        detail = (image - smooth)[outside == 0]
        spread = detail.square().mean().nan_to_num().sqrt() + _TINY
        skew, size = (detail / spread).pow(3).mean(), (detail / spread).abs().mean()
        found += [spread.log(), skew.asinh(), -3 * (size + _TINY).log()]
        image, outside = (functional.avg_pool2d(x, 2, ceil_mode=True) for x in (smooth, outside))
    return torch.stack(found).nan_to_num()


def trained_textures(image: Tensor, field: Tensor | None = None) -> Tensor:
    """Its own, and those of some variations that training makes of it, which are no strangers."""
    random = np.random.default_rng(zlib.crc32(image.numpy().tobytes()))
    varied = as_from_other_scanners(image.float().expand(_VARIATIONS, 1, -1, -1), random)
    return torch.stack([texture(one, field) for one in (image, *varied[:, 0])])


def no_moments() -> Tensor:
    return torch.zeros(_SIZE + 1, _SIZE + 1)


def moments(textures: Tensor) -> Tensor:
    """The mean of each product, with a column of ones in front to hold the means themselves."""
    rows = functional.pad(textures, (1, 0), value=1)
    return rows.T @ rows / len(rows)


def distance(found: Tensor, known: Tensor) -> float:
    """From the images whose `moments` are `known`; 0 if there were none."""
    if known[0, 0] < _TINY:
        return 0
    known = known.double() / known[0, 0]
    mean = known[0, 1:]
    covariance = known[1:, 1:] - mean.outer(mean) + _LEAST_SPREAD**2 * torch.eye(_SIZE)
    return float(((found - mean) @ torch.linalg.solve(covariance, found - mean)).sqrt())


def caution_for(found: Tensor, known: Tensor) -> str:
    is_far = distance(found, known) > _FURTHEST
    return "it is unlike the images that the model was trained on" if is_far else ""
