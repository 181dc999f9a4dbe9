"""The network of Vizitiu 2020, Table 5.4, and what it knows of its training data.

Inputs and outputs are logarithms, in which relations are nearly linear and errors are relative.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tasks.nn.layered import FixedLinear, initialise_for_sigmoids
from tasks.wbc.physiology.circulation import Array
from tasks.wbc.physiology.quantities import MEASUREMENTS, MEASURES

INPUTS, OUTPUTS = len(MEASUREMENTS), len(MEASURES)

_HIDDEN = 40
_EDGES = torch.linspace(-2, 8, 201, dtype=torch.float64)
"""Of the bins in which the inputs' ranges are found: 5% wide, from 0.14 to 2,981."""
_PARTS = (INPUTS, INPUTS**2, OUTPUTS, OUTPUTS, INPUTS * (len(_EDGES) - 1))
STATISTICS_SIZE = sum(_PARTS)

_LEAST_VARIANCE = 1e-4


class Network(nn.Sequential):
    trained_range: Tensor

    def __init__(self) -> None:
        super().__init__(
            FixedLinear(INPUTS),
            *(nn.Linear(INPUTS, _HIDDEN), nn.Tanh()),
            *(nn.Linear(_HIDDEN, _HIDDEN), nn.Tanh()),
            *(nn.Linear(_HIDDEN, _HIDDEN), nn.Sigmoid()),
            nn.Linear(_HIDDEN, OUTPUTS),
            FixedLinear(OUTPUTS),
        )
        self.register_buffer("trained_range", torch.zeros(2, INPUTS))
        initialise_for_sigmoids(self)
        # A small start keeps the first layer where tanh is nearly linear, as the relations are.
        self.get_parameter("1.weight").data.mul_(0.3)

    def adopt(self, means: Tensor) -> None:
        """Whiten the inputs, and give the outputs their scale, from the means of `statistics`."""
        centre, products, output_centre, squares, histograms = means.split(_PARTS)
        covariance = products.view(INPUTS, INPUTS) - torch.outer(centre, centre)
        variances, axes = torch.linalg.eigh(covariance)
        whitening = axes * variances.clamp(min=_LEAST_VARIANCE).rsqrt() @ axes.T
        spread = (squares - output_centre.square()).clamp(min=_LEAST_VARIANCE).sqrt()
        seen = histograms.view(INPUTS, -1) > 1e-12
        lowest = torch.where(seen, _EDGES[:-1], torch.inf).amin(1)
        highest = torch.where(seen, _EDGES[1:], -torch.inf).amax(1)
        last = len(self) - 1
        for name, value in {
            "0.weight": whitening,
            "0.bias": -whitening @ centre,
            f"{last}.weight": spread.diag(),
            f"{last}.bias": output_centre,
            "trained_range": torch.stack([lowest, highest]),
        }.items():
            self.get_buffer(name).copy_(value)


def statistics(inputs: Tensor, outputs: Tensor) -> Tensor:
    inputs, outputs = inputs.double(), outputs.double()
    bins = (_EDGES[:-1] <= inputs[:, None]) & (inputs[:, None] < _EDGES[1:])
    parts = inputs, torch.outer(inputs, inputs), outputs, outputs.square(), bins.double()
    return torch.cat([part.flatten() for part in parts])


def logarithms(values: Array) -> Tensor:
    return torch.from_numpy(np.log(values)).float()
