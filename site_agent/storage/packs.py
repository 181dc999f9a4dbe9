"""Files of many parts in the vault, which are read one part at a time.

Each part is encrypted on its own. Then come an encrypted index, and its position in 8 bytes.
"""

from contextlib import AbstractContextManager
from typing import BinaryIO

import safetensors.torch
from torch import Tensor

from fedmore.system.files import atomic_writer
from site_agent.storage.vault import DamagedVaultError, Vault
from tasks.base import Tensors

Extent = tuple[int, int]
"""A part's start and size."""

_POSITION_BYTES = 8


class Pack:
    def __init__(self, vault: Vault, name: str, edition: str = "") -> None:
        """`edition` keeps a part of an earlier file of that name from standing in."""
        self._vault = vault
        self._name = name
        self._edition = edition
        self.path = vault.path(name)

    def index(self) -> bytes:
        with self.path.open("rb") as file:
            end = file.seek(max(file.seek(0, 2) - _POSITION_BYTES, 0))
            start = file.seek(min(int.from_bytes(file.read(), "little"), end))
            return self._vault.decrypt(file.read(end - start), self._name, "index")

    def read(self, extent: Extent) -> bytes:
        start, size = extent
        try:
            with self.path.open("rb", buffering=0) as file:
                file.seek(start)
                return self._vault.decrypt(file.read(size), self._name, f"{self._edition}/{start}")
        except FileNotFoundError:
            raise DamagedVaultError(self.path) from None

    def writing(self) -> AbstractContextManager[BinaryIO]:
        return atomic_writer(self.path)

    def add(self, file: BinaryIO, content: bytes) -> Extent:
        part = f"{self._edition}/{(start := file.tell())}"
        return start, file.write(self._vault.encrypt(content, self._name, part))

    def end_with(self, file: BinaryIO, index: bytes) -> None:
        start = file.tell()
        file.write(self._vault.encrypt(index, self._name, "index"))
        file.write(start.to_bytes(_POSITION_BYTES, "little"))


def as_bytes(sample: Tensors) -> bytes:
    if not (isinstance(sample, dict) and all(isinstance(v, Tensor) for v in sample.values())):
        raise TypeError("the task's 'prepare' must yield dictionaries of tensors")
    return safetensors.torch.save({name: value.contiguous() for name, value in sample.items()})
