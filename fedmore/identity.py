"""Who is who: roles, certificates with their private keys, and invitations."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from fedmore.errors import FedmoreError
from fedmore.system.address import HostPort
from fedmore.system.documents import VersionedDocument
from fedmore.system.files import write_atomically
from fedmore.validation import Name

PEM = serialization.Encoding.PEM
BACKDATING = timedelta(hours=1)
"""Certificates start this long before they are issued, for machines whose clocks run slow."""


class Role(StrEnum):
    SITE = "site"
    OPERATOR = "operator"


def new_private_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def certificate_request(key: ec.EllipticCurvePrivateKey) -> bytes:
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    return builder.sign(key, hashes.SHA256()).public_bytes(PEM)


@dataclass(frozen=True)
class Credential:
    """A certificate and its private key. They share a file, so renewal replaces both at once."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def from_pem(cls, pem: bytes) -> Self:
        key = serialization.load_pem_private_key(pem, password=None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("The key is not an elliptic-curve key.")
        return cls(key, x509.load_pem_x509_certificate(pem))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.from_pem(path.read_bytes())
        except ValueError:
            raise FedmoreError(f"{path} is damaged.", "Restore it from a backup.") from None

    def save(self, path: Path) -> None:
        write_atomically(path, self.key_pem + self.certificate_pem)

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(PEM)

    @property
    def name(self) -> str:
        return str(self.certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    @property
    def has_expired(self) -> bool:
        return datetime.now(UTC) > self.expires

    @property
    def renewal_is_due(self) -> bool:
        """Halfway through its life, which leaves as long again to be offline."""
        issued = self.certificate.not_valid_before_utc + BACKDATING
        return datetime.now(UTC) > issued + (self.expires - issued) / 2


class Invitation(VersionedDocument):
    """Lets one member enrol, once. Its certificate is good for nothing else."""

    description = "invitation"

    name: Name
    role: Role
    coordinator: HostPort
    authority_pem: str
    credential_pem: str
