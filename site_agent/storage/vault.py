"""What a site keeps at rest, under AES-256-GCM with a key of its own.

Each entry is a version byte, a random nonce, the ciphertext and its tag. It is bound to its name,
so one entry cannot stand in for another.
"""

import secrets
import shutil
import time
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedmore.errors import FedmoreError, require_format
from fedmore.system.files import PARTIAL_SUFFIX, private_folder, write_atomically

FORMAT_VERSION = 1

SIMULATED = "simulated"
"""The entry that marks a simulated site."""

_MADE_FROM_DATA = ("samples", "records", "digests")
_NONCE_BYTES = 12
_TAG_BYTES = 16


class DamagedVaultError(FedmoreError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is damaged, or belongs to another vault key.", "Restore it from a backup."
        )


class Vault:
    def __init__(self, folder: Path, key_file: Path) -> None:
        self._folder = folder
        self._key = key_file.read_bytes()
        if len(self._key) != 32:
            raise DamagedVaultError(key_file)

    @classmethod
    def create(cls, folder: Path, key_file: Path) -> Self:
        write_atomically(key_file, secrets.token_bytes(32))
        return cls(private_folder(folder), key_file)

    def path(self, name: str) -> Path:
        return self._folder / name

    def names(self, kind: str) -> list[str]:
        """What follows "kind." in the names of entries, oldest first."""
        paths = sorted(self._folder.glob(f"{kind}.*"), key=lambda path: path.stat().st_mtime)
        return [path.name.removeprefix(f"{kind}.") for path in paths]

    def get(self, name: str) -> bytes | None:
        try:
            return self.decrypt(self.path(name).read_bytes(), name)
        except FileNotFoundError:
            return None

    def put(self, name: str, content: bytes) -> None:
        write_atomically(self.path(name), self.encrypt(content, name))

    def sample_files(self, dataset: str) -> list[Path]:
        further = self._folder.glob(f"samples.{dataset}.*[0-9]")
        return sorted(filter(Path.exists, (self.path(f"samples.{dataset}"), *further)))

    def remove_samples(self, dataset: str) -> None:
        kinds = (self.path(f"{kind}.{dataset}") for kind in _MADE_FROM_DATA)
        for path in (*self.sample_files(dataset), *kinds):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def verify(self) -> int:
        """Open each entry that could not be made again, and give their number."""
        names = sorted(path.name for path in self._folder.iterdir())
        kept = [n for n in names if n.partition(".")[0] not in _MADE_FROM_DATA]
        damaged = []
        for name in (name for name in kept if not name.endswith(PARTIAL_SUFFIX)):
            try:
                self.get(name)
            except FedmoreError:
                damaged.append(name)
        if damaged:
            raise FedmoreError(
                f"In {self._folder}, these cannot be opened: {', '.join(damaged)}.",
                "Restore them from a backup.",
            )
        return len(kept)

    def derive(self, label: str) -> bytes:
        """Another secret of this site's alone."""
        return HKDF(SHA256(), 32, salt=None, info=f"fedmore/v1/{label}".encode()).derive(self._key)

    def sweep(self, older_than: float | None = None) -> None:
        """Remove what a killed process left half written."""
        for path in self._folder.rglob(f"*{PARTIAL_SUFFIX}"):
            if older_than is None or path.stat().st_mtime < time.time() - older_than:
                path.unlink()

    def encrypt(self, content: bytes, name: str, part: str = "") -> bytes:
        # Not the AESGCM class, which stops at 2 GiB.
        nonce = secrets.token_bytes(_NONCE_BYTES)
        aes = Cipher(algorithms.AES256(self._key), modes.GCM(nonce)).encryptor()
        aes.authenticate_additional_data(f"{FORMAT_VERSION}/{name}/{part}".encode())
        return b"".join(
            [bytes([FORMAT_VERSION]), nonce, aes.update(content), aes.finalize(), aes.tag]
        )

    def decrypt(self, stored: bytes, name: str, part: str = "") -> bytes:
        if len(stored) < 1 + _NONCE_BYTES + _TAG_BYTES or not stored[0]:
            raise DamagedVaultError(self.path(name))
        require_format(f"The vault entry {self.path(name)}", stored[0], FORMAT_VERSION)
        mode = modes.GCM(stored[1 : 1 + _NONCE_BYTES], stored[-_TAG_BYTES:])
        aes = Cipher(algorithms.AES256(self._key), mode).decryptor()
        aes.authenticate_additional_data(f"{FORMAT_VERSION}/{name}/{part}".encode())
        unverified = aes.update(memoryview(stored)[1 + _NONCE_BYTES : -_TAG_BYTES])
        try:
            aes.finalize()
        except InvalidTag:
            raise DamagedVaultError(self.path(name)) from None
        return unverified
