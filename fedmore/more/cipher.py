"""The key holder's side of MORE over the reals (Vizitiu 2020, Table 5.1)."""

import secrets
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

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

Lane = TypeVar("Lane")

DATA_COVER = (0.0, 1.0)
"""Covers of inputs and targets: a range that losses accept."""
WEIGHT_COVER = (-(2.0**-5), 2.0**-5)
"""Covers of weights: near a fresh network's, so that a cover lane trains like any other."""

_FINER_THAN_THE_GRID = {torch.bfloat16, torch.float32, torch.float64}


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
        eigenvalues = self._mixer.new_tensor(self._ranks) + 1
        return Ciphertext((self._mixer @ eigenvalues).view(self._order, -1), torch.float64)

    def pick(self, lanes: Sequence[Lane]) -> Lane:
        """The message, from results listed by the probe's eigenvalues in rising order."""
        return lanes[self._ranks[0]]

    def encrypt(self, values: Tensor, cover: tuple[float, float] = DATA_COVER) -> Ciphertext:
        """Encrypt each value, rounded to the grid, with fresh covers from the given range."""
        order, device = self._order, self._mixer.device
        ciphertext = Ciphertext(self._mixer.new_empty((order, order, *values.shape)), values.dtype)
        messages = split_into_blocks(
            values.detach().to(device, non_blocking=device.type == "cuda").reshape(-1)
        )
        noise = torch.from_numpy(self._covers.take((order - 1) * values.numel(), "<i4"))
        if device.type == "cuda":
            noise = noise.pin_memory().to(device, non_blocking=True)
        covers = split_into_blocks(noise.view(order - 1, values.numel()))
        low, high = cover
        middle = self._mixer.new_full((), (low + high) / 2)
        for message, random, target in zip(messages, covers, ciphertext.blocks(), strict=True):
            lanes = self._mixer.new_empty((order, len(message)))
            # PyTorch widens half precision twice as fast by way of single.
            lanes[0] = message.float() if message.dtype == torch.float16 else message
            if values.dtype in _FINER_THAN_THE_GRID:
                snap_(lanes[0])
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

    def decrypt(self, ciphertext: Ciphertext) -> Tensor:
        return ciphertext.project(self._message_projector)[0]
