"""Strategies that keep sites from drifting apart, by adding to each step's gradients.

They do so in the lanes, on the optimiser's way in, so they work with any task's loss.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from fedmore.more.eigen import Program
from site_agent.seal.layout import Layout
from site_agent.strategies.base import FedAvg
from tasks.base import Task, Tensors

CONTROL = "strategy/control"
CORRECTION, MEAN_GRADIENT = "strategy/correction", "strategy/mean_gradient"

Steer = Callable[[nn.Parameter, Tensor], object]
"""Changes a parameter's gradient in place."""


class _Steered:
    """A task, with vectors as buffers of its model, and a say in its gradients."""

    def __init__(
        self, task: Task[Any], steering: Callable[[nn.Module], Steer], buffers: Sequence[str] = ()
    ) -> None:
        self._task, self._steering, self._buffers = task, steering, buffers
        self.train_step, self.infer = task.train_step, task.infer

    def build_model(self) -> nn.Module:
        model = self._task.build_model()
        for name in self._buffers:
            model.register_buffer(name, torch.zeros(sum(p.numel() for p in model.parameters())))
        return model

    def build_optimisers(self, model: nn.Module, progress: float) -> Sequence[Optimizer]:
        optimisers, steer = self._task.build_optimisers(model, progress), self._steering(model)

        @torch.no_grad()
        def before_step(optimiser: Optimizer, *_: object) -> None:
            for parameter in (p for group in optimiser.param_groups for p in group["params"]):
                if parameter.grad is not None:
                    steer(parameter, parameter.grad)

        for optimiser in optimisers:
            optimiser.register_step_pre_hook(before_step)
        return optimisers


class FedProx(FedAvg):
    """Li et al. 2020: the loss gains mu / 2 times the squared distance from the round's start."""

    def program(self) -> Program:
        return _Steered(self.task, self._steering)

    def _steering(self, model: nn.Module) -> Steer:
        start = {parameter: parameter.detach().clone() for parameter in model.parameters()}
        mu = self.task.settings.proximal_mu
        return lambda parameter, gradient: gradient.add_(parameter - start[parameter], alpha=mu)


class Scaffold(FedAvg):
    """Karimireddy et al. 2020: each gradient gains the federation's control, less the site's own.

    A site's control is its mean gradient over its last round. For plain SGD that is the paper's
    option II, and unlike that formula it holds for any optimiser. The federation's is the mean of
    those of the round's sites. A site that has none yet makes no correction.
    """

    vectors = (CONTROL,)
    own_rounds_kept = 3

    def extend(self, layout: Layout) -> Layout:
        return layout.with_gradient(CONTROL, self._size)

    def program(self) -> Program:
        return _Steered(self.task, self._steering, (CORRECTION, MEAN_GRADIENT))

    def start(self, shared: Tensors, own: Tensors) -> Tensors:
        correction = shared[CONTROL] - own.get(CONTROL, shared[CONTROL])
        vectors = {CORRECTION: correction, MEAN_GRADIENT: torch.zeros(self._size)}
        return self.weights(shared, own) | vectors

    def contribute(self, shared: Tensors, trained: Tensors) -> tuple[Tensors, Tensors]:
        control = {CONTROL: trained[MEAN_GRADIENT].cpu()}
        return trained | control, control

    def _steering(self, model: nn.Module) -> Steer:
        corrections, means = (
            dict(
                zip(
                    model.parameters(),
                    self._unflatten(model.get_buffer(name)).values(),
                    strict=True,
                )
            )
            for name in (CORRECTION, MEAN_GRADIENT)
        )
        steps: Counter[Tensor] = Counter()

        def steer(parameter: nn.Parameter, gradient: Tensor) -> None:
            steps[parameter] += 1
            means[parameter].lerp_(gradient, 1 / steps[parameter])
            gradient.add_(corrections[parameter])

        return steer
