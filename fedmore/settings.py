"""Job settings. They are data: none can name code, a path or a URL at a site."""

import csv
import hashlib
import json
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from fedmore.limits import MAX_SITES
from fedmore.validation import Name, Strict


def _split_at_commas(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    # Quotes keep a comma inside a value.
    return [
        part.strip()
        for part in next(csv.reader([" ".join(value.splitlines())], skipinitialspace=True))
    ]


CommaSeparated = BeforeValidator(_split_at_commas)
Rounds = Annotated[int, Field(ge=1, le=100_000)]


class Aggregate(Strict):
    round: int = Field(ge=0)
    identity: str = Field(pattern="^[0-9a-f]{64}$")


class JobSettings(Strict):
    """What the coordinator acts on. The task's own settings ride along for the sites to check."""

    model_config = ConfigDict(extra="allow")

    task: Name
    """What is learned."""
    rounds: Rounds = 10
    """How many times the sites train and their updates are averaged."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Fixes the initial weights, the order of samples, augmentation and dropout."""
    more_order: int = Field(default=2, ge=1, le=4)
    """Lanes in a MORE ciphertext. Time and bytes grow with it; secrecy does not."""
    evaluate_every: int = Field(default=1, ge=0)
    """Rounds between evaluations on validation data; 0 for none."""
    sites: Annotated[tuple[Name, ...], CommaSeparated] = Field(default=(), max_length=MAX_SITES)
    """The sites that may take part, separated by commas; empty for all."""
    quorum: int = Field(default=3, ge=2, le=MAX_SITES)
    """The fewest sites that can finish a round."""
    deadline_seconds: float = Field(default=6 * 3600, ge=1, le=30 * 86400)
    """How long a round that has its quorum waits for a slow site."""
    start_from: Name | None = None
    """An earlier job of this task, whose model this one starts from."""
    start_aggregate: Aggregate | None = None
    """Filled in for you: the round and identity of that model."""

    @model_validator(mode="after")
    def _quorum_is_possible(self) -> Self:
        if 0 < len(set(self.sites)) < self.quorum:
            raise ValueError(f"sites: fewer are named than the quorum of {self.quorum}")
        return self

    def as_given(self) -> dict[str, Any]:
        """Without defaults, so that a release with more settings leaves older jobs as they are."""
        return self.model_dump(mode="json", exclude_unset=True)

    def digest(self) -> str:
        canonical = json.dumps(self.as_given(), sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()
