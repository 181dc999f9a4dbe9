"""The key holder's side of MORE over the reals (Vizitiu 2020, Table 5.1)."""

import secrets
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from fedmore.more.ciphertext import (
    BLOCK,
    Ciphertext,
    Encrypted,
    lane_projectors,
    snap_,
    split_into_blocks,
)
from fedmore.more.key import Keystream, SharedKey
from fedmore.more.matrices import real_pair
from fedmore.more.packed import Packed, Part

Lane = TypeVar("Lane")

DATA_COVER = (0.0, 1.0)
"""Covers of inputs and targets: a range that losses accept."""
WEIGHT_COVER = (-(2.0**-5), 2.0**-5)
"""Covers of weights: near a fresh network's, so that a cover lane trains like any other."""

_LARGEST_PACKED = 2.0**10
"""The round-off of a larger value could move its neighbour in the matrix off the grid."""


class Cipher:
    def __init__(self, key: SharedKey, order: int = 2, device: torch.device | str = "cpu") -> None:
        matrix, inverse = real_pair(key, order)
        basis = torch.tensor(matrix, dtype=torch.float64)
        basis_inverse = torch.tensor(
            [[float(x) for x in row] for row in inverse], dtype=basis.dtype
        )
        self._order = order
        self._mixer = torch.einsum("ik,kj->ijk", basis, basis_inverse).flatten(0, 1).to(device)
        self._message_projector = lane_projectors(basis, basis_inverse)[:1].to(device)
        self._covers = Keystream.random()
        self._ranks = secrets.SystemRandom().sample(range(order), order)

    @property
    def probe(self) -> Ciphertext:
        """A ciphertext with eigenvalues 1 to n in a secret order, from which to find the lanes."""
        return self._with_eigenvalues(self._ranks)

    @property
    def packed_probe(self) -> Ciphertext:
        """Likewise in the lanes' own order, since no lane of a packed ciphertext is a cover."""
        return self._with_eigenvalues(range(self._order))

    def pick(self, lanes: Sequence[Lane]) -> Lane:
        """The message, from results listed by the probe's eigenvalues in rising order."""
        return lanes[self._ranks[0]]

    def encrypt(self, values: Tensor, cover: tuple[float, float] = DATA_COVER) -> Ciphertext:
        """Encrypt each value, rounded to the grid, with fresh covers from the given range."""
        order, device = self._order, self._mixer.device
        ciphertext = Ciphertext(self._mixer.new_empty((order, order, *values.shape)), values.dtype)
        messages = split_into_blocks(_moved(values.detach(), device).reshape(-1))
        noise = torch.from_numpy(self._covers.take((order - 1) * values.numel(), "<i4"))
        covers = split_into_blocks(_moved(noise, device).view(order - 1, values.numel()))
        low, high = cover
        middle = self._mixer.new_full((), (low + high) / 2)
        for message, random, target in zip(messages, covers, ciphertext.blocks(), strict=True):
            lanes = self._mixer.new_empty((order, len(message)))
            lanes[0] = _on_the_grid(message)
            torch.add(middle, lanes[1:].copy_(random), alpha=(high - low) / 2**32, out=lanes[1:])
            torch.mm(self._mixer, lanes, out=target)
        return ciphertext

    def encrypt_each(
        self, tensors: Mapping[str, Tensor], cover: tuple[float, float] = DATA_COVER
    ) -> Encrypted:
        """Small tensors go in one pass, since their time is all in the calls."""
        sizes = [values.numel() for values in tensors.values()]
        alike = len({values.dtype for values in tensors.values()}) == 1
        if not (alike and self._mixer.is_cpu and sum(sizes) <= BLOCK):
            return ((name, self.encrypt(values, cover)) for name, values in tensors.items())
        whole = self.encrypt(torch.cat([values.flatten() for values in tensors.values()]), cover)
        parts = zip(tensors.items(), whole.matrices.split_with_sizes(sizes, 2), strict=True)
        return (
            (name, Ciphertext(part.view(*part.shape[:2], *values.shape), whole.dtype))
            for (name, values), part in parts
        )

    def pack(self, tensors: Mapping[str, Tensor]) -> list[Packed]:
        """Encrypt a batch with no covers: lane k holds the k-th part of each tensor."""
        # Small tensors go in one pass, since their time is all in the calls.
        is_small = sum(values.numel() for values in tensors.values()) <= self._order * BLOCK
        groups = [tensors] if is_small and tensors else ({n: x} for n, x in tensors.items())
        return list(map(self._pack, groups))

    def decrypt(self, ciphertext: Ciphertext) -> Tensor:
        return ciphertext.project(self._message_projector)[0]

    def _pack(self, tensors: Mapping[str, Tensor]) -> Packed:
        each = [_in_rows(values, self._order) for values in tensors.values()]
        rows = torch.cat(each, 1) if each[1:] else each[0]
        # A value that is huge, or not finite, must not spoil another patient's.
        low, high = map(Tensor.item, torch.aminmax(rows)) if rows.numel() else (0, 0)
        mixer = self._mixer
        if not -_LARGEST_PACKED <= low <= high <= _LARGEST_PACKED:
            mixer, rows = mixer[:, :1], rows.reshape(1, -1)
        blocks = split_into_blocks(_moved(rows, mixer.device))
        parts = zip(tensors.items(), each, strict=True)
        return Packed(
            (torch.mm(mixer, _on_the_grid(block)) for block in blocks),
            mixer.shape[1],
            rows.dtype,
            {name: Part(x.shape, x.dtype, own.shape[1]) for (name, x), own in parts},
        )

    def _with_eigenvalues(self, ranks: Sequence[int]) -> Ciphertext:
        eigenvalues = torch.tensor(ranks).to(self._mixer) + 1
        return Ciphertext((self._mixer @ eigenvalues).view(self._order, -1), torch.float64)


def _moved(values: Tensor, device: torch.device) -> Tensor:
    """A copy from pinned memory need not be waited for."""
    if values.device == device:
        return values
    if device.type == "cuda" and values.is_cpu:
        return values.contiguous().pin_memory().to(device, non_blocking=True)
    return values.to(device)


def _on_the_grid(values: Tensor) -> Tensor:
    if values.dtype == torch.float16:
        # It lies on the grid, and PyTorch widens it twice as fast by way of single precision.
        return values.float().double()
    wide = values.clone() if values.dtype == torch.float64 else values.double()
    return snap_(wide) if values.is_floating_point() else wide


def _in_rows(values: Tensor, count: int) -> Tensor:
    """In a floating type that holds them."""
    if values.dtype.is_complex:
        values = torch.view_as_real(values.resolve_conj())
    elif not values.dtype.is_floating_point:
        values = values.float() if values.element_size() <= 2 else values.double()
    if spare := -values.numel() % count:
        values = functional.pad(values.reshape(-1), (0, spare))
    return (values.detach() if values.requires_grad else values).reshape(count, -1)
