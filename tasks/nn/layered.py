"""Tasks whose model is a plain sequence of layers, which the matrix engine can run too."""

from typing import TypeVar

import torch
from torch import Tensor, nn

from tasks.base import Settings, Task, Tensors

Layers = TypeVar("Layers", bound=nn.Sequential)

_WEIGHTED = nn.Conv2d | nn.Linear


class LayeredTask(Task[Settings]):
    """A sample has an `input` and a `target`, and inference gives an `output`."""

    criterion: nn.Module

    def loss(self, model: nn.Module, batch: Tensors) -> Tensor:
        output = _run(model, batch["input"])
        loss: Tensor = self.criterion(output, batch["target"].to(output.dtype))
        return loss

    def infer(self, model: nn.Module, inputs: Tensors) -> Tensors:
        return {"output": _run(model, inputs["input"])}


def _run(model: nn.Module, inputs: Tensor) -> Tensor:
    output: Tensor = model(inputs.to(next(model.parameters()).dtype))
    return output


@torch.no_grad()
def initialise_for_sigmoids(network: Layers) -> Layers:
    """Xavier's weights, changed so that each sigmoid starts out as a tanh would, around zero."""
    layers = [layer for layer in network if isinstance(layer, _WEIGHTED | nn.Sigmoid)]
    for before, layer, after in zip([None, *layers], layers, [*layers[1:], None], strict=False):
        if isinstance(layer, _WEIGHTED) and not isinstance(layer, FixedLinear):
            weight, bias = (
                nn.init.xavier_uniform_(layer.weight),
                layer.get_parameter("bias").zero_(),
            )
            # tanh(x) = 2 sigmoid(2x) - 1
            if isinstance(after, nn.Sigmoid):
                weight.mul_(2)
            if isinstance(before, nn.Sigmoid):
                bias.sub_(weight.mul_(2).flatten(1).sum(1) / 2)
    return network


class FixedLinear(nn.Linear):
    """A linear layer that is set from statistics, and not trained."""

    def __init__(self, features: int) -> None:
        super().__init__(features, features)
        weight, bias = nn.init.eye_(self.weight.data), self.bias.data.zero_()
        del self.weight, self.bias
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)
