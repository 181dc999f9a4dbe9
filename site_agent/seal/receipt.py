"""Receipts: what a sealer states about its words, for other key holders' eyes only."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field

from fedmore.errors import Cause, RefusalError, SealError
from fedmore.more.key import SharedKey
from fedmore.protocol.sealed import FORMAT_VERSION
from fedmore.validation import Strict
from site_agent.seal.keyring import KeyRing

IV_BYTES = 12
COUNT_DIGITS = 32
"""Counts are padded to this, so that a length does not show how many digits they have."""

Past = dict[str, tuple[str, ...]]
"""For a job and each of its ancestors, the sites that have trained the model in it."""


class Kind(StrEnum):
    INITIAL = "initial"
    LOCAL = "local"
    STATISTICS = "statistics"
    TOTALS = "totals"
    UPDATE = "update"

    @property
    def is_mean(self) -> bool:
        return self in {Kind.STATISTICS, Kind.UPDATE}

    @property
    def is_summed(self) -> bool:
        return self.is_mean or self == Kind.TOTALS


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
    samples: int = 1
    total: int = 0
    """The samples of the whole group. Sealing fills it in."""
    min_sites: int = 1
    """The fewest sites that it may be summed with, itself included."""
    parent: str | None = None
    """The identity of the aggregate that it was trained from, or what totals are of."""
    past: Past = Field(default_factory=dict)
    """Of the model that it began with."""
    thresholds: Thresholds | None = None


class Receipt(Strict):
    subject: Subject
    contribution: Contribution
    layout_digest: str
    nonce: str
    checks: tuple[str, ...]
    """In hexadecimal of fixed width, so that a receipt's length says nothing about them."""
    # Version 1 has none of these.
    group: str = ""
    members: int = 0
    scales: str = ""
    base: str | None = None
    """The identity of the job's round 0, which holds the tensors that are left out."""

    def encrypt(self, key: SharedKey, iv: bytes) -> bytes:
        digits = len(f"{self.contribution.samples}{self.contribution.total}")
        body = self.model_dump_json().encode() + b" " * (COUNT_DIGITS - digits)
        heading = _heading(key, FORMAT_VERSION)
        return heading + iv + AESGCM(key.derive("seal/receipt")).encrypt(iv, body, heading)

    @classmethod
    def authenticate(cls, key: SharedKey, unverified: bytes, version: int) -> Self:
        return cls.authenticate_each(key, [unverified], version)[0]

    @classmethod
    def authenticate_each(
        cls, key: SharedKey, unverified: Sequence[bytes], version: int
    ) -> list[Self]:
        cipher, start = AESGCM(key.derive("seal/receipt")), len(_heading(key, version))
        end = start + IV_BYTES
        try:
            plain = [cipher.decrypt(one[start:end], one[end:], one[:start]) for one in unverified]
        except (InvalidTag, ValueError):
            raise SealError("a receipt is forged, damaged or under another key") from None
        return list(map(cls.model_validate_json, plain))


class UnknownKeyError(SealError):
    """It says nothing against the aggregate, which other sites may be able to open."""

    def __init__(self) -> None:
        problem = "The model is sealed under another key than any that this site holds."
        RefusalError.__init__(self, Cause.EARLIER_KEY, problem)


def authenticate_all(
    keys: KeyRing, unverified: Sequence[bytes], version: int
) -> tuple[SharedKey, list[Receipt]]:
    """The receipts, and the one key that they are all under."""

    def is_under(key: SharedKey, receipt: bytes) -> bool:
        if version > 1:
            return receipt.startswith(_heading(key, version))
        try:
            return bool(Receipt.authenticate(key, receipt, version))
        except SealError:
            return False

    if any(receipt[:1] != bytes([version]) for receipt in unverified):
        raise SealError("a receipt is forged, damaged or of another version")
    for key in keys:
        if any(is_under(key, receipt) for receipt in unverified):
            return key, Receipt.authenticate_each(key, unverified, version)
    raise UnknownKeyError


def check_together(receipts: Sequence[Receipt], subject: Subject, layout_digest: str) -> None:
    """Require that authentic receipts are of one sum, which each of their authors allows."""
    for receipt in receipts:
        for name, wanted in subject if receipt.subject != subject else ():
            if getattr(receipt.subject, name) != wanted:
                raise SealError(f"a receipt has another {name.replace('_', ' ')}")
        if receipt.layout_digest != layout_digest:
            raise SealError("a receipt is for another model")
    parts = [receipt.contribution for receipt in receipts]
    if len({part.site for part in parts}) != len(parts):
        raise SealError("a site is counted twice")
    needed = max([1 + subject.kind.is_summed, *(part.min_sites for part in parts)])
    if len(parts) < needed:
        raise SealError(f"it has too few sites, {len(parts)} where {needed} are required")
    if len({part.parent for part in parts}) != 1:
        raise SealError("its updates were trained from different parents")


def _heading(key: SharedKey, version: int) -> bytes:
    return bytes([version]) + (bytes.fromhex(key.fingerprint) if version > 1 else b"")
