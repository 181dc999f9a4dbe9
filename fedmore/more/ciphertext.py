"""A MORE ciphertext over the reals, and the grid that keeps round-off out of training."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

GRID = 2.0**-36
"""Values are rounded to multiples of this, which float64 round-off stays well short of."""

BLOCK = 2**15
"""Values handled at a time, so that the steps of a transform find them in the CPU's cache."""

# Float64 numbers around this one are GRID apart, so adding it rounds, in one pass.
_SHIFT = torch.tensor(1.5 * 2**52 * GRID, dtype=torch.float64)


@dataclass(frozen=True)
class Ciphertext:
    """A float64 n x n matrix for each value of a tensor. Never send or store one."""

    matrices: Tensor
    """Of shape (n, n, *the tensor's shape)."""
    dtype: torch.dtype
    """The tensor's own type."""

    @property
    def order(self) -> int:
        return self.matrices.shape[0]

    @property
    def shape(self) -> torch.Size:
        return self.matrices.shape[2:]

    def blocks(self) -> tuple[Tensor, ...]:
        """The matrices with one column for each value."""
        return split_into_blocks(self.matrices.reshape(self.order**2, -1))

    def project(self, projectors: Tensor) -> Tensor:
        """Recover one lane for each row of `projectors`, on the grid and in the tensor's type."""
        lanes = self.matrices.new_empty((len(projectors), self.shape.numel()), dtype=self.dtype)
        for block, target in zip(self.blocks(), split_into_blocks(lanes), strict=True):
            exact = snap_(projectors @ block)
            target.copy_(exact if self.dtype.is_floating_point else exact.round_())
        return lanes.view(len(projectors), *self.shape)


Encrypted = Iterable[tuple[str, Ciphertext]]
"""By name, and one at a time, since a ciphertext is many times the size of its tensor."""


def snap_(values: Tensor) -> Tensor:
    """Round float64 values to the grid, in place. A zero comes out positive."""
    return values.add_(_SHIFT).sub_(_SHIFT)


def split_into_blocks(values: Tensor) -> tuple[Tensor, ...]:
    return values.split(BLOCK, dim=-1) if values.is_cpu and values.shape[-1] > BLOCK else (values,)


def lane_projectors(basis: Tensor, inverse: Tensor) -> Tensor:
    """Row k, applied to a flattened C, gives entry (k, k) of basis^-1 C basis."""
    return torch.einsum("ki,jk->kij", inverse, basis).flatten(1)


def projectors_of(probe: Ciphertext) -> Tensor:
    """Found with no key, and listed by the probe's eigenvalues in rising order."""
    eigenvalues, vectors = torch.linalg.eig(probe.matrices.cpu())
    basis = vectors.real[:, eigenvalues.real.argsort()]
    return lane_projectors(basis, torch.linalg.inv(basis)).to(probe.matrices.device)
