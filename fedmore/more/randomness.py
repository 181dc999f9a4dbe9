"""Seeded randomness for a model, kept apart from the rest of the process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# PyTorch's random state belongs to the process, which may hold several agents.
_RANDOM_STATE = threading.RLock()


class RandomState:
    """A private copy of PyTorch's random state, in force inside `active()`."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._gpus = [device] if device.type == "cuda" else []
        self._cpu_state = torch.Generator().manual_seed(seed).get_state()
        self._gpu_states = [torch.Generator(g).manual_seed(seed).get_state() for g in self._gpus]

    @contextmanager
    def active(self) -> Iterator[None]:
        with _RANDOM_STATE, torch.random.fork_rng(self._gpus):
            torch.set_rng_state(self._cpu_state)
            for gpu, state in zip(self._gpus, self._gpu_states, strict=True):
                torch.cuda.set_rng_state(state, gpu)
            yield
            self._cpu_state = torch.get_rng_state()
            self._gpu_states = [torch.cuda.get_rng_state(gpu) for gpu in self._gpus]
