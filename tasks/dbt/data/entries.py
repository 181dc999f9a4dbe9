"""What is known of one file before it is decoded."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from tasks.catalogue import Record, Split
from tasks.dbt.data.names import ViewName

UNMARKED = "without masses"
MARKED = ("with masses", "with a mask")
"""A mask may be empty, which only reading it shows."""


@dataclass(frozen=True)
class Marked:
    """A mass's box in a table: its corner and size in pixels, and its central slice from 0."""

    x: float
    y: float
    width: float
    height: float
    slice: float | None
    depth: float | None
    place: str = field(compare=False)


@dataclass
class Entry:
    path: Path
    patient: str
    study: str = ""
    name: ViewName = field(default_factory=ViewName)
    split: Split | None = None
    boxes: list[Marked] = field(default_factory=list)
    masks: list[Path] = field(default_factory=list)

    def to_record(self) -> Record:
        fields = {
            "study": self.study,
            "view": str(self.name),
            "boxes": json.dumps([asdict(box) for box in sorted(self.boxes, key=repr)]),
            "label": MARKED[not self.boxes] if self.boxes or self.masks else UNMARKED,
        }
        return Record(
            self.path, self.patient, self.split, fields, companions=tuple(sorted(self.masks))
        )

    @classmethod
    def from_record(cls, record: Record) -> Self:
        fields = record.fields
        return cls(
            record.path,
            record.patient,
            fields["study"],
            ViewName.parse(fields["view"]) or ViewName(),
            record.split,
            [Marked(**box) for box in json.loads(fields["boxes"])],
            list(record.companions),
        )
