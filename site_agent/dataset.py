"""A task's prepared samples in the vault, read one at a time as they are needed.

They share one file: each sample encrypted on its own, then an encrypted index, then the index's
position in 8 bytes. The file is rebuilt when the data that it was made from changes.
"""

import hashlib
import json
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, Protocol, Self

import safetensors.torch
from torch import Tensor

from fedmore.files import atomic_writer
from fedmore.validation import Strict
from site_agent.vault import DamagedVaultError, Vault
from tasks.base import Task, Tensors
from tasks.catalogue import SPLITS, Catalogue, Split

_POSITION_BYTES = 8


class Samples(Protocol):
    def count(self, split: Split) -> int: ...

    def samples(self, split: Split, order: Iterable[int]) -> Iterator[Tensors]: ...


class _Index(Strict):
    source_digest: str
    edition: str
    """Random, so that a sample from an earlier file cannot stand in for one in this."""
    synthetic: bool
    extents: dict[Split, list[tuple[int, int]]]


class Dataset:
    def __init__(self, vault: Vault, name: str) -> None:
        self._vault = vault
        self._name = name
        with vault.path(name).open("rb") as file:
            end = file.seek(max(file.seek(0, 2) - _POSITION_BYTES, 0))
            start = min(int.from_bytes(file.read(), "little"), end)
            self._index = _Index.model_validate_json(self._read(file, start, end - start, "index"))

    @classmethod
    def prepare(cls, vault: Vault, task: Task[Any], catalogue: Catalogue) -> Self:
        name, digest = f"samples.{task.settings.task}", _source_digest(task, catalogue)
        with suppress(FileNotFoundError, DamagedVaultError):
            if (kept := cls(vault, name)).source_digest == digest:
                return kept
        edition = secrets.token_hex(16)
        extents: dict[Split, list[tuple[int, int]]] = {split: [] for split in SPLITS}
        with atomic_writer(vault.path(name)) as file:
            for record in catalogue.records:
                for sample in task.prepare(record):
                    start, content = file.tell(), _as_bytes(sample)
                    size = file.write(vault.encrypt(content, name, f"{edition}/{start}"))
                    extents[record.split or "train"].append((start, size))
            index = _Index(
                source_digest=digest,
                edition=edition,
                synthetic=catalogue.synthetic,
                extents=extents,
            )
            start = file.tell()
            file.write(vault.encrypt(index.model_dump_json().encode(), name, "index"))
            file.write(start.to_bytes(_POSITION_BYTES, "little"))
        return cls(vault, name)

    @property
    def source_digest(self) -> str:
        return self._index.source_digest

    @property
    def synthetic(self) -> bool:
        return self._index.synthetic

    def count(self, split: Split) -> int:
        return len(self._index.extents[split])

    def samples(self, split: Split, order: Iterable[int]) -> Iterator[Tensors]:
        path = self._vault.path(self._name)
        try:
            with path.open("rb", buffering=0) as file:
                for number in order:
                    start, size = self._index.extents[split][number]
                    part = f"{self._index.edition}/{start}"
                    yield safetensors.torch.load(self._read(file, start, size, part))
        except DamagedVaultError:
            # It is only a copy, and the next preparation makes it again.
            path.unlink()
            raise

    def _read(self, file: BinaryIO, start: int, size: int, part: str) -> bytes:
        file.seek(start)
        return self._vault.decrypt(file.read(size), self._name, part)


def _as_bytes(sample: Tensors) -> bytes:
    if not (isinstance(sample, dict) and all(isinstance(v, Tensor) for v in sample.values())):
        raise TypeError("the task's 'prepare' must yield dictionaries of tensors")
    return safetensors.torch.save({name: value.contiguous() for name, value in sample.items()})


def _source_digest(task: Task[Any], catalogue: Catalogue) -> str:
    recipe = [
        task.settings.task_version,
        task.settings.package,
        task.preparation(),
        catalogue.synthetic,
    ]
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode())
    for record in catalogue.records:
        files = (path.stat() for path in (record.path, *record.companions) if path.exists())
        changed = [(file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files]
        digest.update(
            json.dumps([str(record.path), record.split, dict(record.fields), changed]).encode()
        )
    return digest.hexdigest()
