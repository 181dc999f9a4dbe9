"""Taking a batch in parts when memory runs out, with the gradient of the whole batch.

Only one part's activations are held at a time, and the backward pass works them out again. The
loss still sees the whole batch, so it need not be a sum over samples.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fedmore.system.allocator import is_out_of_memory


class _InParts:
    """Stands in for a network's `forward`, so that later steps start at the size that fitted."""

    def __init__(self, forward: Callable[[Tensor], Tensor]) -> None:
        self._forward = forward
        self.count = 2
        self.can_shrink = False

    def __call__(self, inputs: Tensor) -> Tensor:
        self.can_shrink = self.count < len(inputs)
        parts = inputs.tensor_split(min(self.count, len(inputs)))
        return torch.cat([checkpoint(self._forward, x, use_reentrant=False) for x in parts])


def split_to_fit(network: nn.Module, attempt: Callable[[], Tensor]) -> Tensor:
    """`attempt` makes a forward and a backward pass through the network, and can be repeated."""
    while True:
        try:
            return attempt()
        except (MemoryError, RuntimeError) as error:
            parts = network.forward if isinstance(network.forward, _InParts) else None
            if not is_out_of_memory(error) or (parts and not parts.can_shrink):
                raise
        if parts:
            parts.count, parts.can_shrink = 2 * parts.count, False
        else:
            vars(network)["forward"] = _InParts(network.forward)
