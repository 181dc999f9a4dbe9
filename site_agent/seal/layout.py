"""A model's tensors as signed 32-bit words: fixed-point ones that add without overflow, or bits."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedmore.errors import Cause, DivergedError, FedmoreError, RefusalError
from fedmore.more.ciphertext import GRID

Tensors = Mapping[str, Tensor]
Words = NDArray[np.int32]

FULL_SCALE = 2**30
"""The word for a value at its bound. The other half of the range is headroom for rounding."""


@dataclass(frozen=True)
class Coding:
    bound: float
    steps: tuple[float, ...]
    """What one unit is worth in each of a value's words."""

    @classmethod
    def narrow(cls, bound: float) -> Self:
        return cls(bound, (bound / FULL_SCALE,))


EXACT = Coding(math.inf, ())
"""A tensor's own bits, which only one site in a sum may give."""
WIDE = Coding(2.0**40, (2.0**10, 2.0**-11, 2.0**-32))
"""The lower words stay within 2^20, so 1,000 of them add safely."""
GRADIENT = Coding(2.0**15, (2.0**-15, 2.0**-36))
_STATISTICS = Coding(2.0**82, tuple(2.0**power for power in range(52, -100, -21)))
"""Means of squares span twice the range of their values, and variances need every digit."""
_COUNTS = Coding(2.0**40, (2.0**20, 1.0))
_SUMS = Coding(2.0**72, _STATISTICS.steps)
"""Totals add unweighted, so their first word stays within 2^20 as well."""

STATISTICS = "statistics"

_ROOM = 2
"""A weight may grow to at least this many times the largest in its tensor, in one round."""
_MOST_DOUBLINGS = 32
_BLOCK = 2**15


class OutOfRangeError(FedmoreError, DivergedError):
    """A value cannot be sealed. It is never clipped or wrapped."""


@dataclass(frozen=True)
class Slot:
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    coding: Coding
    may_stay: bool = False
    """Whether it is left out of updates for as long as no site has changed it."""
    aliases: tuple[str, ...] = ()
    part: tuple[int, int] | None = None
    """If it is a part of a strategy's vector: where it starts, and that vector's length."""
    follows: str | None = None
    """The parameter that such a part is about, whose values it may come to hold."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def word_count(self) -> int:
        return self.size * len(self.coding.steps) or -(-self.size * self.dtype.itemsize // 4)

    def values(self, tensors: Tensors) -> Tensor:
        start = self.part[0] if self.part else 0
        return tensors[self.name].detach().cpu().reshape(-1)[start : start + self.size]


@dataclass(frozen=True)
class Layout:
    """Its `scales` have a byte for each slot: 0 if that is left out, or else 1 more than how often
    its bound is doubled."""

    slots: tuple[Slot, ...]

    @classmethod
    def of(cls, model: nn.Module, weight_bound: float) -> Self:
        """Parameters take one word, and buffers three. Tied weights share a slot."""
        state, names, slots = model.state_dict(keep_vars=True), defaultdict(list), []
        for name, value in state.items():
            names[id(value)].append(name)
        for name, *aliases in names.values():
            value = state[name]
            is_weight = isinstance(value, nn.Parameter) and value.is_floating_point()
            if value.requires_grad and value.is_complex():
                raise RefusalError(
                    Cause.SETTINGS,
                    f"The model's parameter {name} is complex.",
                    "Hold its two parts in a real one, and use torch.view_as_complex.",
                )
            coding = Coding.narrow(weight_bound) if is_weight else WIDE
            may_stay = not (is_weight and value.requires_grad)
            slots.append(Slot(name, tuple(value.shape), value.dtype, coding, may_stay, (*aliases,)))
        return cls(tuple(slots))

    @classmethod
    def of_totals(cls, arrays: Iterable[tuple[str, tuple[int, ...], bool]]) -> Self:
        """For each array: its name, its shape, and whether it holds counts."""
        kinds = {True: (torch.int64, _COUNTS), False: (torch.float64, _SUMS)}
        return cls(tuple(Slot(name, shape, *kinds[whole]) for name, shape, whole in arrays))

    def exact(self) -> Self:
        return type(self)(tuple(replace(s, coding=EXACT, may_stay=False) for s in self.slots))

    def with_slots(self, slots: Iterable[Slot]) -> Self:
        return type(self)((*self.slots, *slots))

    def with_statistics(self, size: int) -> Self:
        return self.with_slots([Slot(STATISTICS, (size,), torch.float64, _STATISTICS)])

    @property
    def word_count(self) -> int:
        return sum(slot.word_count for slot in self.slots)

    @cached_property
    def digest(self) -> str:
        described = [
            (s.name, s.shape, str(s.dtype), s.coding.steps, *s.aliases, *(s.part or ()))
            for s in self.slots
        ]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()

    def scales(self, tensors: Tensors, parent: Tensors, parent_scales: bytes) -> bytes:
        """Bounds come from the parent alone. What has once been sent is sent from then on."""

        def scale(slot: Slot, was_sent: int) -> int:
            before = slot.values(parent)
            if slot.may_stay and not was_sent and _is_same(slot.values(tensors), before):
                return 0
            each = (before, parent[slot.follows].flatten()) if slot.follows else (before,)
            needed = _ROOM * max(map(_largest, each)) / slot.coding.bound if _is_narrow(slot) else 0
            return 1 + (math.ceil(math.log2(needed)) if 1 < needed <= 2**_MOST_DOUBLINGS else 0)

        return bytes(map(scale, self.slots, parent_scales))

    def scaled(self, scales: bytes) -> Self:
        """What is sent."""

        def doubled(slot: Slot, times: int) -> Slot:
            is_wider = times and _is_narrow(slot)
            return (
                replace(slot, coding=Coding.narrow(slot.coding.bound * 2**times))
                if is_wider
                else slot
            )

        each = zip(self.slots, scales, strict=True)
        return type(self)(tuple(doubled(slot, scale - 1) for slot, scale in each if scale))

    def require_in_range(self, tensors: Tensors) -> None:
        for slot in (slot for slot in self.slots if slot.coding != EXACT):
            # Written so that NaN fails too.
            if slot.dtype.is_complex or not _largest(slot.values(tensors)) <= slot.coding.bound:
                raise OutOfRangeError(
                    f"A value of {slot.name} is not finite, or is beyond ±{slot.coding.bound:g}.",
                    "Try a lower learning_rate.",
                )

    def encode(self, tensors: Tensors, share: float, gives_bits: bool, words: Words) -> None:
        """Write the words of `share` times each value, which must be in range."""
        for slot, own in self._parts(words):
            values, steps = slot.values(tensors), slot.coding.steps
            if not steps:
                bits = values.to(slot.dtype).contiguous().view(torch.uint8).numpy()
                own[:] = 0
                own.view(np.uint8)[: len(bits)] = bits if gives_bits else 0
                continue
            source = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
            for start in range(0, slot.size, _BLOCK):
                rest = source[start : start + _BLOCK].astype(np.float64)
                rest *= share / steps[0]
                *upper, last = own.reshape(len(steps), -1)[:, start : start + _BLOCK]
                for row, step, finer in zip(upper, steps, steps[1:], strict=False):
                    row[:] = (units := np.rint(rest))
                    rest = (rest - units) * (step / finer)
                last[:] = np.rint(rest, out=rest)

    def decode(self, words: Words, share: float = 1) -> dict[str, Tensor]:
        """The mean that summed words stand for, when their shares came to `share`."""
        tensors: dict[str, Tensor] = {}
        for slot, own in self._parts(words):
            values = _decoded(slot, own, share) if slot.size else torch.empty(0, dtype=slot.dtype)
            if not slot.part:
                tensors[slot.name] = values.view(slot.shape)
                tensors |= {alias: tensors[slot.name].clone() for alias in slot.aliases}
                continue
            start, length = slot.part
            if slot.name not in tensors:
                tensors[slot.name] = torch.zeros(length)
            tensors[slot.name][start : start + slot.size] = values
        return tensors

    def _parts(self, words: Words) -> Iterator[tuple[Slot, Words]]:
        start = 0
        for slot in self.slots:
            yield slot, words[start : start + slot.word_count]
            start += slot.word_count


def _decoded(slot: Slot, words: Words, share: float) -> Tensor:
    if not (steps := slot.coding.steps):
        bits = words.view(np.uint8)[: slot.size * slot.dtype.itemsize]
        return torch.tensor(bits).view(slot.dtype)
    if (len(steps), slot.dtype, share) == (1, torch.float32, 1):
        return torch.from_numpy(np.multiply(words, steps[0], out=np.empty(slot.size, np.float32)))
    parts = zip(words.reshape(len(steps), -1), steps, strict=True)
    mean = torch.from_numpy(sum(row * step for row, step in parts) / share)
    return (mean if slot.dtype.is_floating_point else mean.round()).to(slot.dtype)


def _is_narrow(slot: Slot) -> bool:
    return len(slot.coding.steps) == 1


def _largest(values: Tensor) -> float:
    if not len(values):
        return 0
    lowest, highest = map(float, torch.aminmax(values))
    return max(-lowest, highest)


def _is_same(first: Tensor, second: Tensor) -> bool:
    """But for the engine's rounding."""
    if not (first.is_floating_point() or first.is_complex()):
        return torch.equal(first, second)
    return torch.allclose(first, second.to(first.dtype), rtol=1e-12, atol=GRID, equal_nan=True)
