"""Scores for images of attenuation over water's. PSNR and SSIM have one fixed data range.

MONAI is imported where it is used, since that takes seconds.
"""

import torch
from torch import Tensor

from fedmore.totals.reconstruction import DATA_RANGE_HU

_RANGE = DATA_RANGE_HU / 1000
_SOFT_TISSUE_HU = 200
_HIGHEST_PSNR = 200
"""For an image that equals its reference, whose PSNR is infinite."""


def psnr(images: Tensor, references: Tensor) -> Tensor:
    from monai.metrics.regression import PSNRMetric

    scores = torch.as_tensor(PSNRMetric(_RANGE)(images, references))
    return scores.flatten().double().clamp(max=_HIGHEST_PSNR)


def ssim(images: Tensor, references: Tensor) -> Tensor:
    """As in Wang et al. (2004): an 11x11 Gaussian window with a spread of 1.5."""
    from monai.metrics.regression import SSIMMetric

    return torch.as_tensor(SSIMMetric(2, _RANGE)(images, references)).flatten().double()


def soft_tissue_error(images: Tensor, references: Tensor) -> Tensor:
    """The RMS error in HU where the reference is fat, muscle or an organ; NaN if it has none."""
    is_soft = (1000 * (references - 1)).abs() <= _SOFT_TISSUE_HU
    squares = (1000 * (images - references)).square().where(is_soft, torch.nan)
    return squares.flatten(1).nanmean(1).sqrt().double()
