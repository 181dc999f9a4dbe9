"""Reading all of a site's data ahead of a job, to find every fault at once."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from fedmore.errors import FedmoreError
from tasks.base import Task, Tensors
from tasks.catalogue import SPLITS, Catalogue, Record, Skipped
from tasks.preparation import Progress, prepare_each, prepare_in_blocks


@dataclass(frozen=True)
class Inspection:
    usable: list[Record]
    skipped: tuple[Skipped, ...]
    unreadable: list[Skipped]
    synthetic: bool
    prepared_bytes: int

    @property
    def patients(self) -> int:
        return len({record.patient for record in self.usable})

    def tally(self) -> dict[str, dict[str, int]]:
        """How many usable records each split has of each label."""
        counts: dict[str, Counter[str]] = {split: Counter() for split in SPLITS}
        for record in self.usable:
            counts[record.split or "train"][record.fields.get("label", "in all")] += 1
        return {split: dict(sorted(labels.items())) for split, labels in counts.items()}

    def require_readable(self) -> None:
        if self.unreadable:
            raise FedmoreError(
                f"{len(self.unreadable):,} file(s) cannot be used. The first: "
                f"{self.unreadable[0].reason}",
                "Repair them or leave them out. 'fedmore data check' lists them all.",
            )


def inspect(task: Task[Any], catalogue: Catalogue, progress: Progress | None = None) -> Inspection:
    records, unreadable = catalogue.records, list[Skipped]()
    size = sum(map(_size, prepare_in_blocks(task, records)))
    usable = list(records) if size else []
    each = prepare_each(task, records, progress, in_earnest=False)
    for record, samples in () if size else zip(records, each, strict=True):
        try:
            size += sum(map(_size, samples))
        except FedmoreError as error:
            unreadable.append(Skipped(record.path, error.problem))
        else:
            usable.append(record)
    return Inspection(usable, catalogue.skipped, unreadable, catalogue.synthetic, size)


def _size(sample: Tensors) -> int:
    return sum(tensor.nbytes for tensor in sample.values())
