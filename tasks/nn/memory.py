"""Taking a batch in parts when memory runs out, with the gradient of the whole batch.

Only one part's activations are held at a time, and the backward pass works them out again. The
loss still sees the whole batch, so it need not be a sum over samples.
"""

import weakref
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fedmore.system.allocator import is_out_of_memory

MOST_PIXELS_ON_A_CPU = 2**20
"""In one part. Linux kills instead of refusing memory, and convolutions crawl past 2 GB."""


class _InParts:
    """Stands in for a network's `forward`, so that later steps start at the size that fitted."""

    def __init__(self, network: nn.Module) -> None:
        # A cycle would keep the model on the GPU after its round.
        self._network = weakref.ref(network)
        self._forward = type(network).forward
        self._count, self._used, self._can_shrink = 1, 1, False

    def __call__(self, inputs: Tensor) -> Tensor:
        pixels = len(inputs) * inputs.shape[2:].numel() if inputs.is_cpu else 1
        count = min(max(self._count, -(-pixels // MOST_PIXELS_ON_A_CPU)), len(inputs))
        self._used, self._can_shrink = count, count < len(inputs)
        forward: Callable[[Tensor], Tensor] = partial(self._forward, self._network())
        if count <= 1:
            return forward(inputs)
        parts = inputs.tensor_split(count)
        return torch.cat([checkpoint(forward, part, use_reentrant=False) for part in parts])

    def shrink(self) -> bool:
        could, self._can_shrink = self._can_shrink, False
        self._count = 2 * self._used
        return could


def split_to_fit(network: nn.Module, attempt: Callable[[], Tensor]) -> Tensor:
    """`attempt` makes a forward and a backward pass through the network, and can be repeated."""
    if not isinstance(parts := network.forward, _InParts):
        parts = vars(network)["forward"] = _InParts(network)
    while True:
        try:
            return attempt()
        except (MemoryError, RuntimeError) as error:
            if not (is_out_of_memory(error) and parts.shrink()):
                raise
