"""The network of Vizitiu 2020, Table 5.5."""

from itertools import islice, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tasks.nn.layered import initialise_for_sigmoids

SIDE = 256

_CHANNELS = (1, 4, 8, 16, 32)
_HIDDEN = 64
_DROPOUT = 0.25


class Network(nn.Sequential):
    """Takes standardised frames of shape (N, 1, 256, 256), and gives a logit for each."""

    def __init__(self) -> None:
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(_CHANNELS):
            activation = nn.Tanh() if layers else nn.Sigmoid()
            layers += [nn.Conv2d(inputs, outputs, 3, padding="same"), activation, nn.AvgPool2d(2)]
        features = _CHANNELS[-1] * (SIDE // 2 ** (len(_CHANNELS) - 1)) ** 2
        super().__init__(
            *layers,
            nn.Flatten(),
            nn.Linear(features, _HIDDEN),
            nn.Tanh(),
            nn.Dropout(_DROPOUT),
            nn.Linear(_HIDDEN, 1),
        )
        initialise_for_sigmoids(self)

    def forward(self, frames: Tensor) -> Tensor:
        features = self._first_three_layers(frames)
        for layer in islice(self, 3, None):
            features = layer(features)
        return features

    def _first_three_layers(self, frames: Tensor) -> Tensor:
        """Convolution, sigmoid and pooling, rearranged since four channels leave vector units idle.

        The four pixels of each pooling window become four groups of channels, which are averaged.
        """
        weight, bias = self.get_parameter("0.weight"), self.get_parameter("0.bias")
        shifted = [functional.pad(weight, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)]
        kernels = torch.cat(shifted).contiguous(memory_format=torch.channels_last)
        frames = frames.to(memory_format=torch.channels_last)
        pixels = functional.conv2d(frames, kernels, bias.repeat(4), stride=2, padding=1).sigmoid()
        averaging = torch.eye(len(bias), dtype=bias.dtype, device=bias.device).repeat(4, 1) / 4
        return (pixels.movedim(1, -1) @ averaging).movedim(-1, 1)
