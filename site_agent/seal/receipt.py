"""Receipts: what a sealer states about its words, for other key holders' eyes only."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field

from fedmore.errors import SealError
from fedmore.more.key import SharedKey
from fedmore.protocol.limits import MAX_DILUTION
from fedmore.protocol.sealed import FORMAT_VERSION
from fedmore.validation import Strict

IV_BYTES = 12

Past = dict[str, tuple[str, ...]]
"""For a job and each of its ancestors, the sites that have trained the model in it."""

_VERSION = bytes([FORMAT_VERSION])
_COUNT_DIGITS = 32


class Kind(StrEnum):
    INITIAL = "initial"
    LOCAL = "local"
    STATISTICS = "statistics"
    TOTALS = "totals"
    UPDATE = "update"

    @property
    def is_mean(self) -> bool:
        return self in {Kind.STATISTICS, Kind.UPDATE}


class Subject(Strict):
    """What is sealed. Only seals of one subject add up."""

    kind: Kind
    job: str
    settings_digest: str
    round: int


class Thresholds(Strict):
    """How coarse a site requires figures to be."""

    min_samples: int
    min_cell: int
    exact: bool


class Contribution(Strict):
    """One site's part in a sum."""

    site: str
    samples: int
    total: int
    """The samples of all invited sites."""
    min_sites: int
    """The fewest sites that it may be summed with, itself included."""
    parent: str | None
    """The identity of the aggregate that it was trained from, or what totals are of."""
    past: Past = Field(default_factory=dict)
    """Of the model that it began with."""
    thresholds: Thresholds | None = None

    @classmethod
    def alone(cls, site: str, past: Past) -> Self:
        return cls(site=site, samples=1, total=1, min_sites=1, parent=None, past=past)

    @classmethod
    def of_totals(cls, site: str, of: str, min_sites: int, thresholds: Thresholds) -> Self:
        return cls(
            site=site, samples=1, total=1, min_sites=min_sites, parent=of, thresholds=thresholds
        )


class Receipt(Strict):
    subject: Subject
    contribution: Contribution
    layout_digest: str
    nonce: str
    checks: tuple[str, ...]
    """In hexadecimal of fixed width, so that a receipt's length says nothing about them."""

    def encrypt(self, key: SharedKey, iv: bytes) -> bytes:
        # Padded, so that its length does not show how many digits the counts have.
        digits = len(f"{self.contribution.samples}{self.contribution.total}")
        body = self.model_dump_json(exclude_defaults=True).encode() + b" " * (
            _COUNT_DIGITS - digits
        )
        return _VERSION + iv + AESGCM(key.derive("seal/receipt")).encrypt(iv, body, _VERSION)

    @classmethod
    def authenticate(cls, key: SharedKey, unverified: bytes) -> Self:
        version, iv, body = unverified[:1], unverified[1 : 1 + IV_BYTES], unverified[1 + IV_BYTES :]
        try:
            plain = AESGCM(key.derive("seal/receipt")).decrypt(iv, body, version)
        except (InvalidTag, ValueError):
            raise SealError("a receipt is forged, damaged or under another key") from None
        return cls.model_validate_json(plain)


def check_together(receipts: Sequence[Receipt], subject: Subject, layout_digest: str) -> float:
    """Require that authentic receipts make one true mean, and return their share of the total."""
    for receipt in receipts:
        for name, wanted in subject:
            if getattr(receipt.subject, name) != wanted:
                raise SealError(f"a receipt has another {name.replace('_', ' ')}")
        if receipt.layout_digest != layout_digest:
            raise SealError("a receipt is for another model")
    parts = [receipt.contribution for receipt in receipts]
    if len({part.site for part in parts}) != len(parts):
        raise SealError("a site is counted twice")
    needed = max([2 if subject.kind.is_mean else 1, *(part.min_sites for part in parts)])
    if len(parts) < needed:
        raise SealError(f"it has too few sites, {len(parts)} where {needed} are required")
    if len({part.parent for part in parts}) != 1:
        raise SealError("its updates were trained from different parents")
    if subject.kind == Kind.TOTALS:
        return 1
    if len({part.total for part in parts}) != 1:
        raise SealError("its sites were told different totals")
    samples, total = sum(part.samples for part in parts), parts[0].total
    if not samples <= total <= MAX_DILUTION * samples:
        raise SealError(f"its {samples} samples do not fit the total of {total}")
    return samples / total
