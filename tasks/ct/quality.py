"""PSNR and SSIM of images of attenuation over water's, with one fixed data range.

MONAI is imported where it is used, since that takes seconds.
"""

import torch
from torch import Tensor

from fedmore.totals.reconstruction import DATA_RANGE_HU

_RANGE = DATA_RANGE_HU / 1000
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
