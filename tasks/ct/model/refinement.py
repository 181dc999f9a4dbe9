"""The default method: FBP, a stage that goes back to the measured data, and a U-Net on both.

Only the last has weights, and it sees no further than its neighbourhood. So it learns on patches,
and the projector runs once for a slice and not in every step.
"""

import math
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from tasks.ct.operators.fbp import filtered_back_projection, hann_window
from tasks.ct.operators.geometry import WATER, Geometry
from tasks.ct.operators.projection import back_project, project
from tasks.nn.muon import Muon
from tasks.nn.variation import over_mirror_images

_STRIDE = 8
_MUON_GAIN = 8
_LEAST_ERROR = 2e-4
_CONTRAST = 4
"""Brings noise and the contrast of soft tissue nearer to the scale that weights start at."""


def first_images(sinograms: Tensor, geometry: Geometry, photons: float, cut_off: float) -> Tensor:
    """Four channels: FBP, its edges and planes alone, what the rays say against that, and noise.

    FBP trusts all rays alike, though one through the shoulders may have a hundredth of the photons
    of one across them. The third channel weighs each by its photons.
    """
    window = hann_window(geometry, cut_off, sinograms.device)
    sharp = filtered_back_projection(sinograms, geometry, window)
    darkest = math.log(photons)
    variance = _mean_over_rays(sinograms.clamp(0, darkest).exp(), geometry) / photons
    noise = variance.sqrt() / (WATER * geometry.pixel_mm * math.sqrt(geometry.angles))
    estimate = _denoised(sharp, noise).clamp(min=0)
    expected = WATER * project(estimate, geometry)
    trust = torch.exp(-expected.clamp(max=darkest))
    residual = filtered_back_projection(trust * (sinograms - expected), geometry, window)
    return torch.cat([sharp, estimate, residual / _mean_over_rays(trust, geometry), noise], 1)


def _mean_over_rays(values: Tensor, geometry: Geometry) -> Tensor:
    """For each pixel, over the rays through it. That varies slowly, so a coarse scan is enough."""
    coarse = replace(geometry, size=32, angles=40, detectors=64)
    binned = functional.adaptive_avg_pool2d(values, (coarse.angles, coarse.detectors))
    mean = back_project(binned, coarse) / back_project(torch.ones_like(binned), coarse)
    return functional.interpolate(mean, geometry.size, mode="bilinear")


def _denoised(images: Tensor, noise: Tensor) -> Tensor:
    """Lee's filter: the local mean, but where the image varies by more than its noise."""

    def mean(values: Tensor, side: int) -> Tensor:
        return functional.avg_pool2d(values, side, 1, side // 2, count_include_pad=False)

    softer = mean(images, 3)
    level = mean(softer, 5)
    signal = mean((softer - level).square(), 5)
    return level.lerp(softer, signal / (signal + (noise / 3).square()))


def patch_loss(made: Tensor, real: Tensor, patches: int) -> Tensor:
    """As in PSNR, each slice counts by its logarithm, so one with metal does not drown the rest."""
    errors = (made - real).square().view(len(real) // patches, -1).mean(1)
    return (errors + _LEAST_ERROR).log().mean()


class Refinement(nn.Module):
    def __init__(self, geometry: Geometry, photons: float, cut_off: float, width: int) -> None:
        super().__init__()
        self._scan = geometry, photons, cut_off
        self.unet = _UNet(width)

    def forward(self, sinograms: Tensor) -> Tensor:
        return over_mirror_images(self.unet, first_images(sinograms, *self._scan))

    def optimisers(self, rate: float) -> list[Optimizer]:
        """Muon for the inner layers, which learn more from as many steps than under Adam."""
        outer = *self.unet.first.parameters(), *self.unet.last.parameters()
        inner = {p: None for p in self.parameters() if p.ndim == 4 and p not in set(outer)}
        rest = [p for p in self.parameters() if p not in inner]
        return [
            Muon(inner, _MUON_GAIN * rate),
            torch.optim.Adam(rest, rate, (0.9, 0.99), fused=True),
        ]


class _UNet(nn.Module):
    """From `first_images` to the slice. It has no normalisation, which would lose the units."""

    def __init__(self, width: int) -> None:
        super().__init__()
        widths = width, 3 * width // 2, 2 * width
        # Four pixels as channels take a quarter of the time, and lose nothing.
        self.first = nn.Conv2d(4, width, 4, 2, 1)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, 2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.before = nn.ModuleList(map(_Block, widths))
        self.after = nn.ModuleList(map(_Block, widths[:-1]))
        self.last = nn.Conv2d(width, 4, 3, padding=1)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor:
        side = images.shape[-1]
        padded = functional.pad(images, (0, -side % _STRIDE) * 2, "replicate")
        sharp, estimate, residual, noise = padded.split(1, 1)
        # Differences are taken before the convolutions, which may run in bfloat16.
        parts = [_CONTRAST * x for x in (sharp - estimate, residual, noise)]
        inputs = torch.cat([*parts, 2 * (estimate - 1)], 1)
        features = self.first(inputs.contiguous(memory_format=torch.channels_last))
        skips = [self.before[0](features)]
        for down, block in zip(self.down, self.before[1:], strict=True):
            skips.append(block(down(skips[-1])))
        features = skips.pop()
        for up, block in zip(self.up[::-1], self.after[::-1], strict=True):
            features = block(skips.pop() + functional.interpolate(up(features), scale_factor=2))
        image: Tensor = estimate + functional.pixel_shuffle(self.last(features), 2) / _CONTRAST
        return image[..., :side, :side]


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, features: Tensor) -> Tensor:
        return torch.add(features, self.second(self.first(features).relu_()))
