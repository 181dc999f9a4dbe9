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
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            torch.cuda.init()
            index = torch.cuda.current_device() if device.index is None else device.index
            self._generators.append(torch.cuda.default_generators[index])
        self._states = [
            torch.Generator(generator.device).manual_seed(seed).get_state()
            for generator in self._generators
        ]

    @contextmanager
    def active(self) -> Iterator[None]:
        with _RANDOM_STATE:
            self._swap()
            try:
                yield
            finally:
                self._swap()

    def _swap(self) -> None:
        for index, generator in enumerate(self._generators):
            outgoing = generator.get_state()
            generator.set_state(self._states[index])
            self._states[index] = outgoing
