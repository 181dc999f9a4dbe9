"""What a folder holds, and which patients go to which split."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self, get_args

from fedmore.errors import FedmoreError

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
_SPLIT_WORDS: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid"),
    "test": ("test", "testing"),
}
SPLIT_SPELLINGS: dict[str, Split] = {
    f"{word}{gap}{noun}".strip(" _-"): split
    for split, words in _SPLIT_WORDS.items()
    for word in words
    for gap in ("", " ", "_", "-")
    for noun in ("", "set", "data", "dataset", "images", "split")
}
HELD_OUT_SHARE = 0.15
SYNTHETIC_MARKER = "SYNTHETIC.txt"
"""A folder that holds this file is called synthetic in every result."""


@dataclass(frozen=True)
class Record:
    """One file, or one row of a table. It never leaves the site."""

    path: Path
    patient: str
    split: Split | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    line: int | None = None
    companions: tuple[Path, ...] = ()
    """Other files that it is prepared from, such as a mask. A change to one is noticed."""

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}" if self.line else str(self.path)


@dataclass(frozen=True)
class Skipped:
    path: Path
    reason: str


class Unusable(Skipped):
    """Meant as an input, unlike a stray. Its reason is a whole message, with the path."""


@dataclass(frozen=True)
class Catalogue:
    records: tuple[Record, ...]
    skipped: tuple[Skipped, ...]
    synthetic: bool
    reserved: frozenset[str] = frozenset()
    """The patients whom the data itself puts in the test split."""

    @classmethod
    def build(cls, root: Path, records: Sequence[Record], skipped: Sequence[Skipped]) -> Self:
        """Give every record a split, in an order that does not depend on how they were listed."""
        if not records:
            raise FedmoreError(f"{root} holds no data for this task.", "Check the path and layout.")
        splits = _split_patients(records)
        ordered = sorted(records, key=lambda record: record.path)
        return cls(
            tuple(replace(record, split=splits[record.patient]) for record in ordered),
            tuple(skipped),
            synthetic=((root if root.is_dir() else root.parent) / SYNTHETIC_MARKER).exists(),
            reserved=frozenset(record.patient for record in records if record.split == "test"),
        )

    def count(self, split: Split) -> int:
        return sum(record.split == split for record in self.records)


def position_of(patient: str) -> float:
    """A place from 0 to 1 that depends on the patient alone, so new files move nobody."""
    return int.from_bytes(hashlib.sha256(patient.encode()).digest()[:6], "big") / 2**48


def _split_patients(records: Sequence[Record]) -> dict[str, Split]:
    stated: dict[str, dict[Split, str]] = defaultdict(dict)
    for record in records:
        stated[record.patient].update({record.split: record.place} if record.split else {})
    has_validation = any("validation" in splits for splits in stated.values())
    chosen: dict[str, Split] = {}
    for patient, splits in stated.items():
        if len(splits) > 1:
            places = " and ".join(f"{place} is in {split}" for split, place in splits.items())
            raise FedmoreError(
                f"One patient or image is in two splits: {places}.",
                "Keep each patient in one split. If they are different people, "
                "tell them apart in a 'patient' column.",
            )
        position = position_of(patient)
        split = next(iter(splits), None)
        if position < HELD_OUT_SHARE and (not split or (split == "train" and not has_validation)):
            split = "validation"
        chosen[patient] = split or ("test" if position >= 1 - HELD_OUT_SHARE else "train")
    return chosen
