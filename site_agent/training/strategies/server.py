"""Strategies whose server takes a step of its own. A blind one cannot, so the sites take it."""

import math

from site_agent.training.strategies.base import FedAvg
from tasks.base import Tensors

MOMENTUM, PREVIOUS, SCALE = "strategy/momentum", "strategy/previous", "strategy/scale"

BETA_2, TAU = 0.99, 1e-3


class FedAvgM(FedAvg):
    """Hsu, Qi and Brown 2019. The step is linear, so each site takes it before the mean."""

    vectors = (MOMENTUM,)

    def contribute(self, shared: Tensors, trained: Tensors) -> tuple[Tensors, Tensors]:
        settings, previous = self.task.settings, self._flatten(shared)
        momentum = settings.server_momentum * shared[MOMENTUM] + self._flatten(trained) - previous
        stepped = previous + (settings.server_learning_rate or 1) * momentum
        return trained | self._as_weights(stepped) | {MOMENTUM: momentum}, {}


class FedAdam(FedAvg):
    """Reddi et al. 2021, with Flower's correction of bias.

    Its step needs the mean itself. So each site seals, beside its weights, the state that all
    share, and whoever opens the sum takes the step. The second moment goes as its square root,
    which fixed point can hold.
    """

    vectors = (PREVIOUS, MOMENTUM, SCALE)

    def contribute(self, shared: Tensors, trained: Tensors) -> tuple[Tensors, Tensors]:
        return shared | trained | {PREVIOUS: self._flatten(shared)}, {}

    def conclude(self, mean: Tensors, round_number: int, samples: int = 1) -> Tensors:
        settings, change = self.task.settings, self._flatten(mean) - mean[PREVIOUS]
        beta_1, steps = settings.server_momentum, round_number + 1
        momentum = beta_1 * mean[MOMENTUM] + (1 - beta_1) * change
        scale = (BETA_2 * mean[SCALE].square() + (1 - BETA_2) * change.square()).sqrt()
        rate = settings.server_learning_rate or min(10 * settings.learning_rate, 0.1)
        rate *= math.sqrt(1 - BETA_2**steps) / (1 - beta_1**steps)
        stepped = mean[PREVIOUS] + rate * momentum / (scale + TAU)
        mean = mean | self._as_weights(stepped) | {MOMENTUM: momentum, SCALE: scale}
        return super().conclude(mean, round_number, samples)
