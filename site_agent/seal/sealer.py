"""Sealing a site's weights, and opening a sum of them."""

import hmac
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from fedmore.errors import SealError
from fedmore.more.key import Keystream, SharedKey
from fedmore.more.ring import RingCipher
from fedmore.protocol.sealed import Sealed
from site_agent.seal.layout import FULL_SCALE, Layout
from site_agent.seal.receipt import IV_BYTES, Contribution, Receipt, Subject, check_together

BLOCK = 2**14
_CHECKS = 2


@dataclass(frozen=True)
class Randomness:
    """All the chance in one sealing. Never use one twice: that would repeat a mask."""

    nonce: bytes
    cover_key: bytes
    receipt_iv: bytes

    @classmethod
    def draw(cls) -> Self:
        return cls(secrets.token_bytes(16), secrets.token_bytes(32), secrets.token_bytes(IV_BYTES))


class Sealer:
    def __init__(self, key: SharedKey, layout: Layout, order: int) -> None:
        self._key = key
        self._layout = layout
        self._order = order
        self._ring = RingCipher(key, order)

    @property
    def word_count(self) -> int:
        return self._layout.size * self._order

    def seal(
        self, weights: Mapping[str, Tensor], *, subject: Subject, contribution: Contribution
    ) -> Sealed:
        """Weigh by the site's share, encrypt, and mask with a stream that is never used again."""
        return self._seal(weights, subject, contribution, Randomness.draw())

    def open(self, unverified: Sealed, *, subject: Subject) -> dict[str, Tensor]:
        """The weighted mean of genuine seals of `subject`. Anything else raises SealError."""
        receipts = [Receipt.authenticate(self._key, receipt) for receipt in unverified.receipts]
        share = check_together(receipts, subject, self._layout.digest())
        if len(unverified.words) != self.word_count:
            raise SealError("it has the wrong length")

        masks = [self._mask(subject, r.contribution.site, r.nonce) for r in receipts]
        checks = _CheckValues(self._key, subject)
        words = unverified.words.reshape(-1, self._order)
        message = np.empty(len(words), np.int32)
        for rows in self._blocks():
            block = words[rows].copy()
            for mask in masks:
                block -= mask.take(block.size, "<u4").reshape(block.shape)
            lanes = self._ring.decrypt(block)
            checks.add(lanes)
            message[rows] = lanes[:, 0]

        stated = [sum(int(r.checks[index], 16) for r in receipts) for index in range(_CHECKS)]
        if not hmac.compare_digest("".join(_in_hex(checks.sums)), "".join(_in_hex(stated))):
            raise SealError("its words are not the sum that its receipts describe")
        return self._layout.decode(message, share)

    def _seal(
        self,
        weights: Mapping[str, Tensor],
        subject: Subject,
        contribution: Contribution,
        randomness: Randomness,
    ) -> Sealed:
        if not 0 < contribution.samples <= contribution.total:
            raise ValueError("A site's samples must be a part of the total.")
        message = self._layout.encode(weights, contribution.samples / contribution.total)
        cover_bound = FULL_SCALE * contribution.samples // contribution.total

        covers = Keystream(randomness.cover_key)
        mask = self._mask(subject, contribution.site, randomness.nonce.hex())
        checks = _CheckValues(self._key, subject)
        words = np.empty((len(message), self._order), np.uint32)
        for rows in self._blocks():
            lanes = np.empty(words[rows].shape, np.int32)
            lanes[:, 0] = message[rows]
            noise = covers.take(lanes[:, 1:].size, "<i4").astype(np.int64)
            noise *= cover_bound
            noise >>= 31
            lanes[:, 1:] = noise.reshape(lanes[:, 1:].shape)
            checks.add(lanes)
            stream = mask.take(lanes.size, "<u4").reshape(lanes.shape)
            np.add(self._ring.encrypt(lanes), stream, out=words[rows])

        receipt = Receipt(
            subject=subject,
            contribution=contribution,
            layout_digest=self._layout.digest(),
            nonce=randomness.nonce.hex(),
            checks=_in_hex(checks.sums),
        )
        return Sealed((receipt.encrypt(self._key, randomness.receipt_iv),), words.reshape(-1))

    def _mask(self, subject: Subject, site: str, nonce: str) -> Keystream:
        context = (subject.job, subject.round, subject.kind, site, nonce)
        return Keystream(self._key.derive("seal/mask", *context))

    def _blocks(self) -> Iterator[slice]:
        return (slice(start, start + BLOCK) for start in range(0, self._layout.size, BLOCK))


class _CheckValues:
    """Inner products, modulo 2^64, of signed words with vectors that only key holders know."""

    def __init__(self, key: SharedKey, subject: Subject) -> None:
        context = (subject.job, subject.round, subject.kind)
        self._vectors = [Keystream(key.derive("seal/check", *context, i)) for i in range(_CHECKS)]
        self.sums = [0] * _CHECKS

    def add(self, lanes: NDArray[np.int32]) -> None:
        signed = lanes.reshape(-1).astype(np.int64)
        for index, vector in enumerate(self._vectors):
            # On integers, einsum takes two thirds of the time of dot.
            self.sums[index] += int(np.einsum("i,i", signed, vector.take(len(signed), "<i8")))


def _in_hex(sums: list[int]) -> tuple[str, ...]:
    return tuple(f"{value % 2**64:016x}" for value in sums)
