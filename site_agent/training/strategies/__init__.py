"""Ways to federate that need nothing of the coordinator but a sum. Read `base.py` first."""

from typing import Any

from torch import nn

from site_agent.training.strategies.base import FedAvg
from site_agent.training.strategies.drift import FedProx, Scaffold
from site_agent.training.strategies.fedbn import FedBn
from site_agent.training.strategies.server import FedAdam, FedAvgM
from tasks.base import Task

_STRATEGIES: dict[str, type[FedAvg]] = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "fedbn": FedBn,
    "fedavgm": FedAvgM,
    "fedadam": FedAdam,
    "scaffold": Scaffold,
}


def choose_strategy(task: Task[Any], model: nn.Module) -> FedAvg:
    return _STRATEGIES[task.settings.strategy](task, model)
