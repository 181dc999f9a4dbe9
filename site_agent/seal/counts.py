"""A site's number of training samples, for other key holders' eyes only."""

import secrets
from collections.abc import Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedmore.errors import Cause, RefusalError
from fedmore.more.key import SharedKey
from site_agent.seal.receipt import IV_BYTES


class Counts:
    def __init__(self, key: SharedKey, job: str, settings_digest: str) -> None:
        self._cipher = AESGCM(key.derive("seal/count", job, settings_digest))

    def seal(self, site: str, samples: int) -> bytes:
        iv = secrets.token_bytes(IV_BYTES)
        return iv + self._cipher.encrypt(iv, samples.to_bytes(8, "big"), site.encode())

    def open(self, unverified: Mapping[str, bytes]) -> dict[str, int]:
        return {site: self._open(site, sealed) for site, sealed in unverified.items()}

    def _open(self, site: str, sealed: bytes) -> int:
        try:
            plain = self._cipher.decrypt(sealed[:IV_BYTES], sealed[IV_BYTES:], site.encode())
        except (InvalidTag, ValueError):
            raise RefusalError(Cause.STALE, f"The sealed count of {site} is not genuine.") from None
        return int.from_bytes(plain, "big")
