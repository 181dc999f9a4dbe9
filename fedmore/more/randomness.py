"""Seeded randomness for a model, kept apart from the rest of the process."""

import threading

import torch

# PyTorch's random state belongs to the process, which may hold several agents.
_RANDOM_STATE = threading.RLock()


class RandomState:
    """A private copy of PyTorch's random state, in force inside a `with` block."""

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

    def __enter__(self) -> None:
        _RANDOM_STATE.acquire()
        self._swap()

    def __exit__(self, *_: object) -> None:
        try:
            self._swap()
        finally:
            _RANDOM_STATE.release()

    def _swap(self) -> None:
        for index, generator in enumerate(self._generators):
            outgoing = generator.get_state()
            generator.set_state(self._states[index])
            self._states[index] = outgoing
