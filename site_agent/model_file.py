"""A decrypted model as safetensors, with all that `predict` needs in its metadata."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
from safetensors import SafetensorError

from fedmore.errors import FedmoreError, require_format
from fedmore.settings import Aggregate
from fedmore.validation import Strict
from tasks.base import Tensors

FORMAT_VERSION = 1

_VERSION_KEY = "fedmore_format"
_PROVENANCE_KEY = "fedmore"
_SECRET_KEY = "fedmore_secret_splits"


class Provenance(Strict):
    job: str
    settings: dict[str, Any]
    aggregate: Aggregate
    synthetic: bool
    """Whether the site that opened it trained on synthetic data."""


@dataclass(frozen=True)
class ModelFile:
    provenance: Provenance
    weights: Tensors
    secret_splits: bool = False
    """Whether only the site's folder can tell which patients were in its test split."""

    def to_bytes(self) -> bytes:
        metadata = {
            _VERSION_KEY: str(FORMAT_VERSION),
            _PROVENANCE_KEY: self.provenance.model_dump_json(),
            **({_SECRET_KEY: "true"} if self.secret_splits else {}),
        }
        return safetensors.torch.save(
            {n: w.contiguous() for n, w in self.weights.items()}, metadata
        )

    @classmethod
    def from_bytes(cls, content: bytes, source: str) -> Self:
        try:
            weights = safetensors.torch.load(content)
            # safetensors reads metadata only from a path, and the vault's copy has none.
            header = content[8 : 8 + int.from_bytes(content[:8], "little")]
            metadata = json.loads(header)["__metadata__"]
            require_format(source, int(metadata[_VERSION_KEY]), FORMAT_VERSION)
            provenance = Provenance.model_validate_json(metadata[_PROVENANCE_KEY])
            return cls(provenance, weights, _SECRET_KEY in metadata)
        except (SafetensorError, KeyError, ValueError):
            raise FedmoreError(
                f"{source} is not a fedmore model, or is damaged.",
                "Give the .safetensors file that 'simulate' or 'site export' wrote.",
            ) from None

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.from_bytes(path.read_bytes(), str(path))
