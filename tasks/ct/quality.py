"""PSNR and SSIM of images of attenuation over water's, with one fixed data range."""

import torch
from torch import Tensor
from torch.nn import functional

from fedmore.totals.reconstruction import DATA_RANGE_HU

_RANGE = DATA_RANGE_HU / 1000


def psnr(images: Tensor, references: Tensor) -> Tensor:
    error = (images - references).double().square().flatten(1).mean(1)
    return 10 * torch.log10(_RANGE**2 / error.clamp(min=1e-20))


def ssim(images: Tensor, references: Tensor) -> Tensor:
    """As in Wang et al. (2004): an 11x11 Gaussian window with a spread of 1.5."""
    bell = torch.exp(-(torch.arange(-5, 6).double() / 1.5).square() / 2)
    window = (torch.outer(bell, bell) / bell.sum() ** 2)[None, None]
    a, b = images.double(), references.double()
    x, y, xx, yy, xy = (functional.conv2d(t, window) for t in (a, b, a * a, b * b, a * b))
    level, contrast = (0.01 * _RANGE) ** 2, (0.03 * _RANGE) ** 2
    alike = (2 * x * y + level) * (2 * (xy - x * y) + contrast)
    most = (x * x + y * y + level) * (xx - x * x + yy - y * y + contrast)
    return (alike / most).flatten(1).mean(1)
