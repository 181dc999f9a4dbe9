"""FedBN (Li et al. 2021): each site keeps its own batch normalisation."""

from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedmore.errors import Cause, RefusalError
from site_agent.training.strategies.base import FedAvg
from tasks.base import Task, Tensors


class FedBn(FedAvg):
    """Those layers are averaged too, but only for sites that have never trained."""

    own_rounds_kept = None

    def __init__(self, task: Task[Any], model: nn.Module) -> None:
        super().__init__(task, model)
        self._local = [
            name
            for prefix, layer in model.named_modules(remove_duplicate=False)
            if isinstance(layer, _BatchNorm)
            for name in layer.state_dict(prefix=f"{prefix}.")
        ]
        if not self._local:
            raise RefusalError(
                Cause.SETTINGS,
                "The task's model has no batch normalisation, so fedbn would be fedavg. "
                "Choose another strategy.",
            )

    def weights(self, shared: Tensors, own: Tensors) -> Tensors:
        return shared | own

    def contribute(self, shared: Tensors, trained: Tensors) -> tuple[Tensors, Tensors]:
        return trained, {name: trained[name].cpu() for name in self._local}
