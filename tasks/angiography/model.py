"""The network of Vizitiu 2020, Table 5.5."""

from itertools import pairwise

import torch
from torch import nn

SIDE = 256

_CHANNELS = (1, 4, 8, 16, 32)
_HIDDEN = 64
_DROPOUT = 0.25


def build_network() -> nn.Sequential:
    """Takes standardised frames of shape (N, 1, 256, 256), and gives a logit for each."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(_CHANNELS):
        activation = nn.Tanh() if layers else nn.Sigmoid()
        layers += [nn.Conv2d(inputs, outputs, 3, padding="same"), activation, nn.AvgPool2d(2)]
    features = _CHANNELS[-1] * (SIDE // 2 ** (len(_CHANNELS) - 1)) ** 2
    network = nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(features, _HIDDEN),
        nn.Tanh(),
        nn.Dropout(_DROPOUT),
        nn.Linear(_HIDDEN, 1),
    )
    _initialise(network)
    return network


@torch.no_grad()
def _initialise(network: nn.Sequential) -> None:
    weighted = [layer for layer in network if isinstance(layer, nn.Conv2d | nn.Linear)]
    for layer in weighted:
        nn.init.xavier_uniform_(layer.weight)
        layer.get_parameter("bias").zero_()
    # sigmoid(2x) = (tanh(x) + 1) / 2, so the sigmoid starts out as a tanh would, centred on zero.
    first, second = weighted[:2]
    first.weight.mul_(2)
    second.weight.mul_(2)
    second.get_parameter("bias").copy_(-second.weight.sum((1, 2, 3)) / 2)
