"""Augmentation for what differs between hospitals: resolution, contrast, noise and borders.

Images are standardised, and have the shape (N, channels, rows, columns). Each gets its own change.
"""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

_MOST_NOISE = 0.2


def as_from_other_scanners(images: Tensor, random: Generator) -> Tensor:
    """Softer or sharper, with another tone curve, and with more noise."""

    def each(low: float, high: float) -> Tensor:
        return torch.from_numpy(random.uniform(low, high, (len(images), 1, 1, 1))).float()

    images = images.lerp(_softened(images), each(-1, 1))
    bend = images.clamp(-2.5, 2.5).square_().sub_(1)
    noise = torch.from_numpy(random.standard_normal(images.shape, np.float32))
    return images.addcmul_(bend, each(-0.15, 0.15)).addcmul_(noise, _MOST_NOISE * each(0, 1) ** 2)


def with_borders(images: Tensor, random: Generator, shade: Tensor | float, share: float) -> Tensor:
    """A `share` of the images lose up to a seventh at each side, as behind a collimator."""
    count, _, rows, columns = images.shape
    widths = random.uniform(-0.05, 1 / 7, (2, 2, count, 1)) * (random.random((count, 1)) < share)
    down, across = (
        torch.from_numpy((first <= places) & (places <= 1 - last))
        for (first, last), places in zip(
            widths, (np.linspace(0, 1, rows), np.linspace(0, 1, columns)), strict=True
        )
    )
    return images.where(down[:, None, :, None] & across[:, None, None, :], shade)


def over_mirror_images(network: nn.Module, images: Tensor) -> Tensor:
    """The mean of its answers, for a network from image to image that was trained on all four."""
    mirrors = (), (2,), (3,), (2, 3)
    return torch.stack([network(images.flip(axes)).flip(axes) for axes in mirrors]).mean(0)


def _softened(images: Tensor) -> Tensor:
    padded = functional.pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
