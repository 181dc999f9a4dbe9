"""The shared key on its way from site to site: a file under a generated passphrase."""

import secrets
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from pydantic import Field

from fedmore.errors import FedmoreError
from fedmore.more.key import SharedKey
from fedmore.system.documents import VersionedDocument

_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"
"""No letters and digits that look alike, since the passphrase is read out or copied by hand."""
_CONTEXT = b"fedmore/v1/keyfile"


def new_passphrase() -> str:
    """Five groups of five, which is 123 bits."""
    return "-".join("".join(secrets.choice(_ALPHABET) for _ in range(5)) for _ in range(5))


class KeyFile(VersionedDocument):
    description = "key file"

    salt: str = Field(pattern="^[0-9a-f]{32}$")
    nonce: str = Field(pattern="^[0-9a-f]{24}$")
    ciphertext: str = Field(pattern="^[0-9a-f]{96}$")

    @classmethod
    def lock(cls, key: SharedKey, passphrase: str) -> Self:
        salt, nonce = secrets.token_bytes(16), secrets.token_bytes(12)
        ciphertext = _cipher(passphrase, salt).encrypt(nonce, key.secret, _CONTEXT)
        return cls(salt=salt.hex(), nonce=nonce.hex(), ciphertext=ciphertext.hex())

    def unlock(self, passphrase: str) -> SharedKey:
        salt, nonce, ciphertext = map(bytes.fromhex, (self.salt, self.nonce, self.ciphertext))
        try:
            return SharedKey(_cipher(passphrase, salt).decrypt(nonce, ciphertext, _CONTEXT))
        except InvalidTag:
            raise FedmoreError(
                "The passphrase does not open this key file.",
                "Ask the site that made the key to tell it again.",
            ) from None


def _cipher(passphrase: str, salt: bytes) -> AESGCM:
    letters = "".join(filter(str.isalnum, passphrase.lower()))
    return AESGCM(Scrypt(salt, length=32, n=2**15, r=8, p=1).derive(letters.encode()))
