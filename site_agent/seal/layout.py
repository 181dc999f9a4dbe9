"""A model's tensors as signed 32-bit fixed-point words that can be added without overflow."""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedmore.errors import FedmoreError

FULL_SCALE = 2**30
"""The word for a value at its bound. The other half of the range is headroom for rounding."""

WIDE_BOUND = 2.0**40
_WIDE_STEPS = (2.0**10, 2.0**-11, 2.0**-32)
"""A wide value has a word for each. The lower two stay within 2^20, so 1,000 of them add safely."""

_GRADIENT_BOUND = 2.0**15
_GRADIENT_STEPS = (2.0**-15, 2.0**-36)

STATISTICS = "statistics"
_STATISTICS_BOUND = 2.0**82
_STATISTICS_STEPS = tuple(2.0**power for power in range(52, -100, -21))
"""Means of squares span twice the range of their values, and variances need every digit."""
_COUNT_STEPS = (2.0**20, 1.0)
_TOTALS_BOUND = 2.0**72
"""Totals add unweighted, so their first word stays within 2^20 as well."""

_BLOCK = 2**16


class OutOfRangeError(FedmoreError):
    """A value cannot be sealed. It is never clipped or wrapped."""


@dataclass(frozen=True)
class Slot:
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    bound: float
    steps: tuple[float, ...]
    """What one unit is worth in each of a value's words."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Layout:
    slots: tuple[Slot, ...]

    @classmethod
    def of(cls, model: nn.Module, weight_bound: float) -> Self:
        """Parameters take one word. Buffers, such as BatchNorm's statistics, take three."""
        parameters = dict(model.named_parameters(remove_duplicate=False))
        narrow, wide = (weight_bound, (weight_bound / FULL_SCALE,)), (WIDE_BOUND, _WIDE_STEPS)
        return cls(
            tuple(
                Slot(
                    name, tuple(value.shape), value.dtype, *(narrow if name in parameters else wide)
                )
                for name, value in model.state_dict().items()
            )
        )

    @classmethod
    def of_totals(cls, arrays: Iterable[tuple[str, tuple[int, ...], bool]]) -> Self:
        """For each array: its name, its shape, and whether it holds counts."""
        counts = torch.int64, WIDE_BOUND, _COUNT_STEPS
        sums = torch.float64, _TOTALS_BOUND, _STATISTICS_STEPS
        return cls(
            tuple(Slot(n, shape, *(counts if whole else sums)) for n, shape, whole in arrays)
        )

    def with_statistics(self, size: int) -> Self:
        slot = Slot(STATISTICS, (size,), torch.float64, _STATISTICS_BOUND, _STATISTICS_STEPS)
        return type(self)((*self.slots, slot))

    def with_vectors(self, names: Iterable[str], size: int, bound: float) -> Self:
        slots = (Slot(name, (size,), torch.float32, bound, (bound / FULL_SCALE,)) for name in names)
        return type(self)((*self.slots, *slots))

    def with_gradient(self, name: str, size: int) -> Self:
        slot = Slot(name, (size,), torch.float32, _GRADIENT_BOUND, _GRADIENT_STEPS)
        return type(self)((*self.slots, slot))

    @property
    def size(self) -> int:
        return sum(slot.size * len(slot.steps) for slot in self.slots)

    def digest(self) -> str:
        described = [(s.name, s.shape, str(s.dtype), s.steps) for s in self.slots]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()

    def encode(self, tensors: Mapping[str, Tensor], share: float) -> NDArray[np.int32]:
        """The words of `share` times each value."""
        words = np.empty(self.size, np.int32)
        for slot, rows in self._rows(words):
            values = tensors[slot.name].detach().cpu().reshape(slot.size)
            for start in range(0, slot.size, _BLOCK):
                block = values[start : start + _BLOCK].to(torch.float64, copy=True).numpy()
                # Written so that NaN fails too.
                if not -slot.bound <= block.min() <= block.max() <= slot.bound:
                    raise OutOfRangeError(
                        f"A value of {slot.name} is not finite, or is beyond ±{slot.bound:g}.",
                        "Try a lower learning_rate.",
                    )
                block *= share
                for row, step in zip(rows, slot.steps, strict=True):
                    units = np.rint(block * (1 / step))
                    row[start : start + _BLOCK] = units
                    if step != slot.steps[-1]:
                        block -= units * step
        return words

    def decode(self, words: NDArray[np.int32], share: float) -> dict[str, Tensor]:
        """The mean that summed words stand for, when their shares came to `share`."""
        tensors = {}
        for slot, rows in self._rows(words):
            values = torch.empty(slot.size, dtype=slot.dtype)
            for start in range(0, slot.size, _BLOCK):
                parts = zip(rows[:, start : start + _BLOCK], slot.steps, strict=True)
                mean = torch.from_numpy(sum(row * step for row, step in parts) / share)
                values[start : start + _BLOCK] = (
                    mean if values.is_floating_point() else mean.round()
                )
            tensors[slot.name] = values.view(slot.shape)
        return tensors

    def _rows(self, words: NDArray[np.int32]) -> Iterator[tuple[Slot, NDArray[np.int32]]]:
        start = 0
        for slot in self.slots:
            end = start + slot.size * len(slot.steps)
            yield slot, words[start:end].reshape(len(slot.steps), slot.size)
            start = end
