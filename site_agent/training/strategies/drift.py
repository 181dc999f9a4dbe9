"""Strategies that keep sites from drifting apart, by changing each step.

They do so in the engine, as hooks on the optimisers, so they work with any task's loss.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fedmore.more.program import Program
from site_agent.seal.layout import GRADIENT
from site_agent.training.strategies.base import FedAvg
from tasks.base import Task, Tensors

CONTROL = "strategy/control"
CORRECTION, RATES = "strategy/correction", "strategy/rates"


class _Steered:
    """A task, with vectors as buffers of its model, and hooks on its optimisers."""

    def __init__(
        self,
        task: Task[Any],
        steer: Callable[[nn.Module, Optimizer], None],
        buffers: Sequence[str] = (),
    ) -> None:
        self._task, self._steer, self._buffers = task, steer, buffers
        self.train_step, self.infer = task.train_step, task.infer

    def build_model(self) -> nn.Module:
        model = self._task.build_model()
        for name in self._buffers:
            model.register_buffer(name, torch.zeros(sum(p.numel() for p in model.parameters())))
        return model

    def build_optimisers(self, model: nn.Module, progress: float) -> Sequence[Optimizer]:
        optimisers = self._task.build_optimisers(model, progress)
        for optimiser in optimisers:
            self._steer(model, optimiser)
        return optimisers


def _stepping(optimiser: Optimizer) -> Iterator[tuple[Tensor, Tensor, float]]:
    """Each parameter that a step moves, with its gradient and learning rate."""
    for group in optimiser.param_groups:
        yield from ((p, p.grad, group["lr"]) for p in group["params"] if p.grad is not None)


class FedProx(FedAvg):
    """Li et al. 2020: the loss gains mu / 2 times the squared distance from the round's start."""

    def program(self) -> Program:
        return _Steered(self.task, self._steer)

    def _steer(self, model: nn.Module, optimiser: Optimizer) -> None:
        start = {p: p.detach().clone() for group in optimiser.param_groups for p in group["params"]}

        @torch.no_grad()
        def pull(*_: object) -> None:
            for parameter, gradient, _rate in _stepping(optimiser):
                gradient.add_(parameter - start[parameter], alpha=self.task.settings.proximal_mu)

        optimiser.register_step_pre_hook(pull)


class Scaffold(FedAvg):
    """Karimireddy et al. 2020: each step gains the federation's control, less the site's own.

    A site's control is the paper's option II: the mean direction of its last round's steps. The
    federation's is the mean of those of the round's sites. A site that has none yet makes no
    correction. The correction follows the optimiser's step, which under SGD is the same as adding
    it to the gradient. Adam would scale it up wherever the gradient is small, and weights grow.
    """

    vectors = (CONTROL,)
    coding = GRADIENT
    own_rounds_kept = 3

    def program(self) -> Program:
        return _Steered(self.task, self._steer, (CORRECTION, RATES))

    def start(self, shared: Tensors, own: Tensors) -> Tensors:
        correction = shared[CONTROL] - own.get(CONTROL, shared[CONTROL])
        return self.weights(shared, own) | {CORRECTION: correction, RATES: torch.zeros(self._size)}

    def contribute(self, shared: Tensors, trained: Tensors) -> tuple[Tensors, Tensors]:
        moved, rates = self._flatten(shared) - self._flatten(trained), trained[RATES].cpu()
        control = {CONTROL: torch.where(rates > 0, moved / rates - trained[CORRECTION].cpu(), 0)}
        return trained | control, control

    def _steer(self, model: nn.Module, optimiser: Optimizer) -> None:
        def by_parameter(name: str) -> dict[Tensor, Tensor]:
            parts = self._unflatten(model.get_buffer(name)).values()
            return dict(zip(model.parameters(), parts, strict=True))

        corrections, summed_rates = by_parameter(CORRECTION), by_parameter(RATES)

        @torch.no_grad()
        def correct(*_: object) -> None:
            for parameter, _gradient, rate in _stepping(optimiser):
                parameter.sub_(corrections[parameter], alpha=rate)
                summed_rates[parameter].add_(rate)

        optimiser.register_step_post_hook(correct)
