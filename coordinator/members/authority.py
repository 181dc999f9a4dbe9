"""The federation's small certificate authority."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedmore.errors import Denial, RefusalError
from fedmore.identity import BACKDATING, Credential, new_private_key

_AUTHORITY_LIFE = timedelta(days=30 * 365)


class Authority:
    def __init__(self, credential: Credential) -> None:
        self._credential = credential
        self.pem = credential.certificate_pem

    @classmethod
    def create(cls, path: Path) -> Self:
        key = new_private_key()
        subject = _name("fedmore federation", "authority")
        certificate = (
            _builder(subject, subject, key.public_key(), key.public_key(), _AUTHORITY_LIFE)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(signs_certificates=True), critical=True)
            .sign(key, hashes.SHA256())
        )
        credential = Credential(key, certificate)
        credential.save(path)
        return cls(credential)

    def certify_request(
        self, pem: bytes, name: str, role: str, life: timedelta
    ) -> x509.Certificate:
        """Certify the key in a member's request. The name and role are ours to set."""
        try:
            request = x509.load_pem_x509_csr(pem)
            key = request.public_key()
            if (
                request.is_signature_valid
                and isinstance(key, ec.EllipticCurvePublicKey)
                and isinstance(key.curve, ec.SECP256R1)
            ):
                return self._sign(self._leaf(key, _name(name, role), life, server=False))
        except (ValueError, UnsupportedAlgorithm):
            pass
        raise RefusalError(Denial.INVALID, "That is no signed request for a P-256 key.")

    def invitation_credential(self, name: str, life: timedelta) -> Credential:
        key = new_private_key()
        leaf = self._leaf(key.public_key(), _name(name, "invitation"), life, server=False)
        return Credential(key, self._sign(leaf))

    def server_credential(self, hosts: list[str], life: timedelta) -> Credential:
        key = new_private_key()
        leaf = self._leaf(key.public_key(), _name("coordinator", "coordinator"), life, server=True)
        names = x509.SubjectAlternativeName([_alternative_name(host) for host in hosts])
        return Credential(key, self._sign(leaf.add_extension(names, critical=False)))

    def _leaf(
        self, key: ec.EllipticCurvePublicKey, subject: x509.Name, life: timedelta, *, server: bool
    ) -> x509.CertificateBuilder:
        # The purpose keeps a member from posing as the coordinator.
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if server else ExtendedKeyUsageOID.CLIENT_AUTH
        issuer = self._credential
        return (
            _builder(subject, issuer.certificate.subject, key, issuer.key.public_key(), life)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> x509.Certificate:
        return builder.sign(self._credential.key, hashes.SHA256())


def _name(name: str, role: str) -> x509.Name:
    return x509.Name(
        [
            x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role),
            x509.NameAttribute(NameOID.COMMON_NAME, name),
        ]
    )


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePublicKey,
    issuer_key: ec.EllipticCurvePublicKey,
    life: timedelta,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder(issuer, subject, key, x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer_key), False)
    )


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
