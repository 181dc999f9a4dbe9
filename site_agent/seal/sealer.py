"""Sealing a site's part of a sum, and opening the sum."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedmore.errors import SealError
from fedmore.more.key import Keystream, Mask, SharedKey, take_each
from fedmore.more.ring import RingCipher
from fedmore.protocol.sealed import FORMAT_VERSION, Sealed
from site_agent.seal.checks import CheckValues
from site_agent.seal.keyring import KeyRing
from site_agent.seal.layout import Layout, Tensors
from site_agent.seal.receipt import (
    IV_BYTES,
    Contribution,
    Receipt,
    Subject,
    authenticate_all,
    check_together,
)
from site_agent.seal.tickets import Group, Member, Ticket, binding

BLOCK = 12 * 2**11
"""Each block of words is cut into a lane for each of MORE's orders, and any order divides it."""


@dataclass(frozen=True)
class Randomness:
    """All the chance in one sealing. Never use one twice: that would repeat a mask."""

    private_key: bytes
    ticket_iv: bytes
    nonce: bytes
    receipt_iv: bytes

    @classmethod
    def draw(cls) -> Self:
        return cls(*map(secrets.token_bytes, (32, IV_BYTES, 16, IV_BYTES)))


@dataclass(frozen=True)
class Opened:
    tensors: dict[str, Tensor]
    """Without those that `scales` leaves out."""
    receipts: list[Receipt]
    scales: bytes


class Draft:
    """A site's part, found to be in range. Each attempt at a sum seals it anew."""

    def __init__(
        self,
        key: SharedKey,
        layout: Layout,
        order: int,
        tensors: Tensors,
        *,
        subject: Subject,
        contribution: Contribution,
        scales: bytes | None = None,
        base: str | None = None,
    ) -> None:
        self.key, self.layout, self.order, self.tensors = key, layout, order, tensors
        self.subject, self.contribution, self.base = subject, contribution, base
        self.scales = bytes([1] * len(layout.slots)) if scales is None else scales
        self.bound_to = binding(subject, layout.digest, contribution.parent)
        layout.scaled(self.scales).require_in_range(tensors)

    @property
    def most_words(self) -> int:
        return _padded(self.layout.word_count, self.order)

    def attempt(self) -> "Attempt":
        return Attempt(self, Randomness.draw())


class Attempt:
    def __init__(self, draft: Draft, randomness: Randomness) -> None:
        part, self._draft, self._randomness = draft.contribution, draft, randomness
        self._member = Member(
            site=part.site,
            samples=part.samples,
            min_sites=part.min_sites,
            public_key="",
            scales=draft.scales.hex(),
        )
        self.ticket = Ticket(
            draft.key, self._member, draft.bound_to, randomness.private_key, randomness.ticket_iv
        )

    def seal_alone(self) -> Sealed:
        """For a model that is no part of a sum. Any key holder can open it."""
        if self._draft.subject.kind.is_summed:
            raise ValueError("This kind is sealed only in a group.")
        return self.seal(Group.of_one(self._member, self._draft.bound_to))

    def seal(self, group: Group) -> Sealed:
        """Weigh by the site's share, encrypt, and mask. Without its receipt it never opens."""
        draft, site, nonce = self._draft, self._member.site, self._randomness.nonce.hex()
        total = sum(member.samples for member in group.members)
        words = self._encode(
            group, self._member.samples / total if draft.subject.kind.is_mean else 1
        )

        ring, checks = RingCipher(draft.key, draft.order), CheckValues(draft.key, group.name)
        added, subtracted = [_mask(draft.key, group.name, site, nonce)], list[Keystream]()
        for other, secret in group.secrets.items():
            sign, masks = (1, added) if site < other else (-1, subtracted)
            masks.append(Mask(secret.derive("seal/pair/words", group.name)))
            checks.mask(sign, Keystream(secret.derive("seal/pair/checks", group.name)))
        for block in _blocks(words):
            checks.add(block.view(np.int32))
            ring.encrypt(block.reshape(draft.order, -1))
            for mask in take_each(added, len(block)):
                block += mask
            for mask in take_each(subtracted, len(block)):
                block -= mask

        # All members have one parent, so one of them states its past, which names every site.
        past = draft.contribution.past if group.members[0].site == site else {}
        receipt = Receipt(
            subject=draft.subject,
            contribution=draft.contribution.model_copy(update={"total": total, "past": past}),
            layout_digest=draft.layout.digest,
            nonce=nonce,
            checks=checks.in_hex(),
            group=group.name,
            members=len(group.members),
            scales=group.scales.hex(),
            base=draft.base,
        )
        return Sealed((receipt.encrypt(draft.key, self._randomness.receipt_iv),), words)

    def _encode(self, group: Group, share: float) -> NDArray[np.uint32]:
        draft, layout = self._draft, self._draft.layout.scaled(group.scales)
        if group.scales != draft.scales:
            layout.require_in_range(draft.tensors)
        words = np.empty(_padded(layout.word_count, draft.order), np.int32)
        words[layout.word_count :] = 0
        layout.encode(draft.tensors, share, group.members[0].site == self._member.site, words)
        return words.view(np.uint32)


def open_sum(
    keys: KeyRing, layout: Layout, order: int, unverified: Sealed, *, subject: Subject
) -> Opened:
    """The sum of one whole group's genuine seals of `subject`. Anything else raises SealError."""
    key, receipts = authenticate_all(keys, unverified.receipts, FORMAT_VERSION)
    check_together(receipts, subject, layout.digest)
    first = receipts[0]
    if len({(r.group, r.members, r.scales, r.base, r.contribution.total) for r in receipts}) != 1:
        raise SealError("its receipts are of different groups")
    samples = sum(receipt.contribution.samples for receipt in receipts)
    if (len(receipts), samples) != (first.members, first.contribution.total):
        raise SealError("it is not the sum of its whole group")
    sent = layout.scaled(scales := bytes.fromhex(first.scales))
    if len(unverified.words) != _padded(sent.word_count, order):
        raise SealError("it has the wrong length")

    ring, checks = RingCipher(key, order), CheckValues(key, first.group)
    masks = [_mask(key, first.group, r.contribution.site, r.nonce) for r in receipts]
    words = np.empty_like(unverified.words)
    for block, masked in zip(_blocks(words), _blocks(unverified.words), strict=True):
        block[:] = masked
        for mask in take_each(masks, len(block)):
            block -= mask
        ring.decrypt(block.reshape(order, -1))
        checks.add(block.view(np.int32))
    checks.require_stated(receipts)
    return Opened(sent.decode(words.view(np.int32)), receipts, scales)


def _mask(key: SharedKey, group: str, site: str, nonce: str) -> Keystream:
    return Mask(key.derive("seal/group/mask", group, site, nonce))


def _padded(word_count: int, order: int) -> int:
    return word_count + -word_count % order


def _blocks(words: NDArray[np.uint32]) -> Iterator[NDArray[np.uint32]]:
    return (words[start : start + BLOCK] for start in range(0, len(words), BLOCK))
