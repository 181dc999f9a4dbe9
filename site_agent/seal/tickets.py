"""Tickets and groups: how the sites of one sum agree on their shares and their pairwise secrets."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedmore.errors import Cause, RefusalError
from fedmore.more.key import SharedKey
from fedmore.validation import Strict
from site_agent.seal.receipt import COUNT_DIGITS, IV_BYTES, Subject


class GroupError(RefusalError):
    def __init__(self, reason: str) -> None:
        super().__init__(Cause.POLICY, f"The site refuses the round's group: {reason}.")


class Member(Strict):
    """What a ticket says."""

    site: str
    samples: int
    min_sites: int
    public_key: str
    scales: str


def binding(subject: Subject, layout_digest: str, parent: str | None) -> bytes:
    """What a ticket is for."""
    return json.dumps([subject.model_dump(), layout_digest, parent]).encode()


@dataclass(frozen=True)
class Group:
    name: str
    """T: sites that were given different groups or models make masks that do not cancel."""
    members: tuple[Member, ...]
    """In the order of their names."""
    secrets: dict[str, SharedKey]
    """Shared with each other member, by its name."""

    @classmethod
    def of_one(cls, member: Member, bound_to: bytes) -> Self:
        return cls(_name(bound_to, ()), (member,), {})

    @property
    def scales(self) -> bytes:
        return bytes(map(max, zip(*(bytes.fromhex(m.scales) for m in self.members), strict=True)))


class Ticket:
    """This site's own. Its private half stays in memory, and serves one group."""

    def __init__(
        self, key: SharedKey, member: Member, bound_to: bytes, private: bytes, iv: bytes
    ) -> None:
        self._cipher = AESGCM(key.derive("seal/ticket"))
        self._bound_to = bound_to
        self._private: X25519PrivateKey | None = X25519PrivateKey.from_private_bytes(private)
        public = self._private.public_key().public_bytes_raw().hex()
        self._own = member.model_copy(update={"public_key": public})
        body = self._own.model_dump_json() + " " * (COUNT_DIGITS - len(str(member.samples)))
        self.content = iv + self._cipher.encrypt(iv, body.encode(), bound_to)

    def enter(self, unverified: Sequence[bytes]) -> Group:
        private, self._private = self._private, None
        if not private:
            raise GroupError("its own ticket has served a group already")
        members = sorted(map(self._authenticate, unverified), key=lambda member: member.site)
        if len({member.site for member in members}) != len(members):
            raise GroupError("a site has two tickets in it")
        if self.content not in unverified:
            raise GroupError("its own ticket is not in it")
        if len(members) < (needed := max(2, *(member.min_sites for member in members))):
            raise GroupError(f"it has too few sites, {len(members)} where {needed} are required")
        secrets = {
            member.site: SharedKey(
                private.exchange(
                    X25519PublicKey.from_public_bytes(bytes.fromhex(member.public_key))
                )
            )
            for member in members
            if member != self._own
        }
        return Group(_name(self._bound_to, unverified), tuple(members), secrets)

    def _authenticate(self, unverified: bytes) -> Member:
        iv, body = unverified[:IV_BYTES], unverified[IV_BYTES:]
        try:
            return Member.model_validate_json(self._cipher.decrypt(iv, body, self._bound_to))
        except (InvalidTag, ValueError):
            raise GroupError("a ticket is forged, or is for another round, model or key") from None


def _name(bound_to: bytes, tickets: Sequence[bytes]) -> str:
    parts = (bound_to, *sorted(tickets))
    return hashlib.sha256(b"".join(len(p).to_bytes(4, "big") + p for p in parts)).hexdigest()
