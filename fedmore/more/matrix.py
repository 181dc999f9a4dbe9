"""The matrix engine: a sequence of layers trained in literal 2x2 MORE algebra, without the key.

It shares no arithmetic with the eigen engine, and so checks it. Message and cover stay mixed
throughout, so a cover that diverged would take the message with it.
"""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import nn
from torch.optim import SGD, Adam, Optimizer

from fedmore.more.algebra import add, divide, multiply, realign, sqrt, subtract
from fedmore.more.ciphertext import Ciphertext, Encrypted
from fedmore.more.layers import run_layer, run_loss
from fedmore.more.randomness import RandomState


class MatrixNetwork:
    def __init__(self, layers: nn.Sequential, probe: Ciphertext, weights: Encrypted) -> None:
        self._layers = layers
        self._probe = probe
        self._weights = dict(weights)
        self._trained = [name for name, _ in layers.named_parameters()]
        self._moments: dict[str, tuple[Ciphertext, Ciphertext]] = {}
        self._steps = 0

    def weights(self) -> dict[str, Ciphertext]:
        return {n: Ciphertext(w.matrices.detach(), w.dtype) for n, w in self._weights.items()}

    @torch.no_grad()
    def predict(self, inputs: Ciphertext) -> Ciphertext:
        return self._forward(inputs, training=False)

    def train_step(
        self, inputs: Ciphertext, targets: Ciphertext, criterion: nn.Module, optimiser: Optimizer
    ) -> None:
        """`criterion` and `optimiser` give their kinds and settings, and are not run themselves."""
        trained = [self._weights[name].matrices.requires_grad_() for name in self._trained]
        loss = run_loss(criterion, self._forward(inputs, training=True), targets)
        # The gradient of the loss's trace is the transposed ciphertext of the loss's gradient.
        transposed = torch.autograd.grad(loss.matrices.trace(), trained)
        self._steps += 1
        with torch.no_grad():
            for name, matrices in zip(self._trained, transposed, strict=True):
                weight = self._weights[name]
                gradient = realign(Ciphertext(matrices.transpose(0, 1), weight.dtype), self._probe)
                step = multiply(
                    self._direction(name, gradient, optimiser), optimiser.defaults["lr"]
                )
                self._weights[name] = subtract(weight, step)

    def _forward(self, value: Ciphertext, training: bool) -> Ciphertext:
        for prefix, layer in self._layers.named_children():
            weights = {name: self._weights[f"{prefix}.{name}"] for name in layer.state_dict()}
            value = run_layer(layer, weights, value, training)
        return value

    def _direction(self, name: str, gradient: Ciphertext, optimiser: Optimizer) -> Ciphertext:
        settings = optimiser.defaults
        extras = any(map(settings.get, ("amsgrad", "maximize", "momentum", "weight_decay")))
        if extras or type(optimiser) not in {Adam, SGD}:
            raise TypeError("The matrix engine has plain SGD and plain Adam only.")
        if isinstance(optimiser, SGD):
            return gradient
        zero = multiply(gradient, 0)
        latest = gradient, multiply(gradient, gradient)
        first, second = self._moments[name] = tuple(  # type: ignore[assignment]
            add(multiply(moment, beta), multiply(new, 1 - beta))
            for moment, new, beta in zip(
                self._moments.get(name, (zero, zero)), latest, settings["betas"], strict=True
            )
        )
        first_bias, second_bias = (1 - beta**self._steps for beta in settings["betas"])
        size = add(sqrt(multiply(second, 1 / second_bias)), settings["eps"])
        return divide(multiply(first, 1 / first_bias), size)


class LayeredProgram(Protocol):
    @property
    def criterion(self) -> nn.Module: ...

    def build_model(self) -> nn.Sequential: ...

    def build_optimisers(self, model: nn.Module, progress: float) -> Sequence[Optimizer]: ...


class MatrixEngine:
    """Runs a task whose model takes `input`, gives `output` and is compared with `target`."""

    def __init__(
        self, program: LayeredProgram, probe: Ciphertext, weights: Encrypted, seed: int
    ) -> None:
        device = probe.matrices.device
        with RandomState(seed, device):
            self._layers = program.build_model()
        self._program = program
        self._network = MatrixNetwork(self._layers, probe, weights)
        self._random = RandomState(seed, device)

    def begin_training(self, progress: float) -> None:
        (self._optimiser,) = self._program.build_optimisers(self._layers, progress)

    def train_step(self, batch: Encrypted) -> None:
        parts, criterion = dict(batch), self._program.criterion
        with self._random:
            self._network.train_step(parts["input"], parts["target"], criterion, self._optimiser)

    def weights(self) -> dict[str, Ciphertext]:
        return self._network.weights()

    def infer(self, inputs: Encrypted) -> dict[str, Ciphertext]:
        return {"output": self._network.predict(dict(inputs)["input"])}
