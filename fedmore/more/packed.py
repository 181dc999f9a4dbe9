"""The packed engine: MORE with no wasted lane, run without the key.

The eigenvalues of a packed ciphertext are real values from n parts of a batch. The gradient for the
batch is the trace of the ciphertext's gradient, which needs no key. So the engine keeps one model,
in clear, and runs the lanes together as one batch.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from fedmore.more.ciphertext import Ciphertext, projectors_of, snap_, split_into_blocks
from fedmore.more.program import Program, Run, Tensors


class Part(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    columns: int


@dataclass(frozen=True)
class Packed:
    """Tensors side by side, each cut into n rows and padded with zeros."""

    blocks: Iterator[Tensor]
    """Of matrices, one in each column. They come one at a time, and so stay in the CPU's cache."""
    lanes: int
    """n, with a row in each lane; or 1, where each value has a matrix of its own."""
    dtype: torch.dtype
    parts: Mapping[str, Part]

    def unpack(self, projectors: Tensor) -> Iterator[tuple[str, Tensor]]:
        widths, used = [part.columns for part in self.parts.values()], projectors[: self.lanes]
        rows = projectors.new_empty((len(projectors), sum(widths)), dtype=self.dtype)
        targets = split_into_blocks(rows.view(self.lanes, -1))
        for block, target in zip(self.blocks, targets, strict=True):
            exact = snap_(used @ block)
            target.copy_(exact.float() if self.dtype == torch.float16 else exact)
        each = rows.split_with_sizes(widths, 1)
        for (name, part), own in zip(self.parts.items(), each, strict=True):
            # Each gets its own memory, since the CPU's kernels round by a tensor's alignment.
            yield name, _restored(own, part, copy=len(each) > 1)


def _restored(rows: Tensor, part: Part, copy: bool) -> Tensor:
    real, size = part.dtype, part.shape.numel()
    if real.is_complex:
        real, size = real.to_real(), 2 * size
    values = rows if real.is_floating_point else rows.round()
    values = values.to(real, copy=copy, memory_format=torch.contiguous_format)
    if values.numel() > size or part.dtype.is_complex:
        values = values.view(-1)[:size].view(part.dtype)
    return values.view(part.shape)


class PackedEngine:
    def __init__(self, program: Program, probe: Ciphertext, weights: Tensors, seed: int) -> None:
        self._projectors = projectors_of(probe)
        self._run = Run(program, weights, seed, probe.matrices.device)
        self._start = weights

    def begin_training(self, progress: float) -> None:
        self._run.begin_training(progress)

    def train_step(self, batch: Iterable[Packed]) -> None:
        self._run.train_step(self._unpack(batch))

    def weights(self) -> Tensors:
        return self._run.weights(self._start)

    def infer(self, inputs: Iterable[Packed]) -> Tensors:
        return self._run.infer(self._unpack(inputs))

    def _unpack(self, batch: Iterable[Packed]) -> Tensors:
        return {name: x for packed in batch for name, x in packed.unpack(self._projectors)}
