"""Files that are there twice. Under two patients, one could end up on both sides of a split."""

from collections import Counter
from collections.abc import Iterable, Iterator

from fedmore.errors import FedmoreError
from tasks.catalogue import Record, Skipped
from tasks.intake.images import content_digest


def without_copies(records: Iterable[Record]) -> Iterator[Record | Skipped]:
    ordered = sorted(records, key=lambda record: record.path)
    sizes = Counter(record.path.stat().st_size for record in ordered)
    firsts: dict[str, Record] = {}
    for record in ordered:
        may_be_copy = sizes[record.path.stat().st_size] > 1
        first = firsts.setdefault(content_digest(record.path), record) if may_be_copy else record
        other_label = first.fields.get("label") != record.fields.get("label")
        if other_label or {first.split, record.split} == {"train", "test"}:
            raise FedmoreError(
                f"{first.path} and {record.path} are the same image, "
                f"with different {'labels' if other_label else 'splits'}.",
                "Remove the one that is wrong.",
            )
        same = first.patient == record.patient
        yield record if same else Skipped(record.path, f"a copy of {first.path}")
