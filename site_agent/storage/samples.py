"""A data set's prepared samples in the vault, read one at a time as they are needed.

They share one file: each sample encrypted on its own, then an encrypted index, then the index's
position in 8 bytes. The file is rebuilt when the data that it was made from changes.
"""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from itertools import compress
from typing import Any, BinaryIO, Protocol, Self

import safetensors.torch
from pydantic import Field
from torch import Tensor

from fedmore.system.files import atomic_writer
from fedmore.validation import Strict
from site_agent.storage.vault import DamagedVaultError, Vault
from tasks.base import Task, Tensors
from tasks.catalogue import SPLITS, Catalogue, Split

_POSITION_BYTES = 8


class Samples(Protocol):
    def count(self, split: Split) -> int: ...

    def patients(self, split: Split) -> list[str]:
        """The patient of each sample, in the samples' order."""

    def samples(self, split: Split, order: Iterable[int]) -> Iterator[Tensors]: ...


class _Index(Strict):
    source_digest: str
    edition: str
    """Random, so that a sample from an earlier file cannot stand in for one in this."""
    synthetic: bool
    extents: dict[Split, list[tuple[int, int]]]
    owners: dict[Split, list[tuple[str, str, bool]]] = Field(default_factory=dict)
    """For each sample: its patient, their alias, and whether the data reserves them for tests."""
    snapshot: str = ""


class Dataset:
    def __init__(self, vault: Vault, name: str) -> None:
        self._vault = vault
        self._name = name
        with vault.path(name).open("rb") as file:
            end = file.seek(max(file.seek(0, 2) - _POSITION_BYTES, 0))
            start = min(int.from_bytes(file.read(), "little"), end)
            self._index = _Index.model_validate_json(self._read(file, start, end - start, "index"))

    @classmethod
    def kept(cls, vault: Vault, dataset: str, source_digest: str) -> Self | None:
        with suppress(FileNotFoundError, DamagedVaultError):
            if (found := cls(vault, f"samples.{dataset}")).source_digest == source_digest:
                return found
        return None

    @classmethod
    def prepare(
        cls, vault: Vault, task: Task[Any], catalogue: Catalogue, snapshot: Callable[[], str]
    ) -> Self:
        """`snapshot` names the data, or refuses it. It is called only if the data has changed."""
        dataset, digest = task.settings.dataset_name, _source_digest(task, catalogue)
        if found := cls.kept(vault, dataset, digest):
            return found
        name = f"samples.{dataset}"
        index = _Index(
            source_digest=digest,
            edition=secrets.token_hex(16),
            synthetic=catalogue.synthetic,
            extents={split: [] for split in SPLITS},
            owners={split: [] for split in SPLITS},
            snapshot=snapshot(),
        )
        with atomic_writer(vault.path(name)) as file:
            for record in catalogue.records:
                owner = record.patient, record.alias, record.patient in catalogue.reserved
                for sample in task.prepare(record):
                    start, content = file.tell(), _as_bytes(sample)
                    size = file.write(vault.encrypt(content, name, f"{index.edition}/{start}"))
                    index.extents[record.split or "train"].append((start, size))
                    index.owners[record.split or "train"].append(owner)
            start = file.tell()
            file.write(vault.encrypt(index.model_dump_json().encode(), name, "index"))
            file.write(start.to_bytes(_POSITION_BYTES, "little"))
        return cls(vault, name)

    @property
    def source_digest(self) -> str:
        return self._index.source_digest

    @property
    def snapshot(self) -> str:
        return self._index.snapshot

    @property
    def synthetic(self) -> bool:
        return self._index.synthetic

    def count(self, split: Split) -> int:
        return len(self._index.extents[split])

    def patients(self, split: Split) -> list[str]:
        return [patient for patient, *_ in self._index.owners[split]]

    def learned_from(self) -> set[str]:
        """The names and aliases of those that train a model or pick it."""
        owners = self._index.owners["train"] + self._index.owners["validation"]
        return {name for patient, alias, _ in owners for name in (patient, alias) if name}

    def tested_only_on(self, is_fair: Callable[[str, str, bool], bool]) -> Self:
        index, narrowed = self._index, copy(self)
        fair = [is_fair(*owner) for owner in index.owners["test"]]
        narrowed._index = index.model_copy(
            update={
                "extents": index.extents | {"test": list(compress(index.extents["test"], fair))},
                "owners": index.owners | {"test": list(compress(index.owners["test"], fair))},
            }
        )
        return narrowed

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
        catalogue.stated,
        catalogue.contents,
    ]
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode())
    for record in catalogue.records:
        files = (path.stat() for path in (record.path, *record.companions) if path.exists())
        changed = [(file.st_size, file.st_mtime_ns, file.st_ctime_ns) for file in files]
        described = [str(record.path), record.patient, record.split, dict(record.fields), changed]
        digest.update(json.dumps(described).encode())
    return digest.hexdigest()
