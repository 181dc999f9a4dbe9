"""Images that are there twice, under any name, header or compression.

Files are compared by what is cheapest first: their headers, one frame, and then all.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from fedmore.errors import FedmoreError
from tasks.catalogue import Record, Skipped
from tasks.intake.decoding import Frame, reading
from tasks.intake.images.frames import resize
from tasks.intake.images.sources import Source

Item = TypeVar("Item")

_THUMBNAIL = 32
_ALIKE = 0.08
"""In units of an image's spread: the most that lossy compression moves a thumbnail's pixel."""
_THREADS = 4


@dataclass(frozen=True)
class _Print:
    source: Source
    digest: bytes
    thumbnails: Frame


def without_copies(
    records: Sequence[Record], sources: Iterable[Source]
) -> tuple[list[Record], list[Skipped]]:
    """Two patients who share an image are one, or it would tie two splits together."""
    by_path = {record.path: record for record in records}
    patients, skipped = DisjointSet(record.patient for record in records), {}
    for group, is_blank in _same_images(list(sources)):
        if is_blank and group[0].position:
            continue  # Any two scans may have a slice of air in the same place.
        first, *others = (by_path[source.path] for source in sorted(group, key=_original_first))
        require_agreement([first, *others])
        for other in others:
            # Some exports repeat an image for each of its lesions.
            marks = [(r.fields.get("boxes"), r.companions) for r in (first, other)]
            if first.patient != other.patient or marks[0] == marks[1]:
                skipped[other.path] = Skipped(other.path, f"a copy of {first.path}")
            if not is_blank:
                patients.merge(first.patient, other.patient)
    kept = [record for record in records if record.path not in skipped]
    names: dict[str, str] = {}
    for name in sorted({record.patient for record in kept}):
        names.setdefault(patients[name], name)
    return (
        [replace(record, patient=names[patients[record.patient]]) for record in kept],
        [skipped[path] for path in sorted(skipped)],
    )


def _original_first(source: Source) -> tuple[bool, Path, str]:
    return source.is_lossy, source.path.parent, source.path.name.replace(".", "\0")


def require_agreement(copies: list[Record]) -> None:
    kinds = {(record.fields.get("label"), record.split): record for record in reversed(copies)}
    for other, first in combinations(kinds.values(), 2):
        other_label = first.fields.get("label") != other.fields.get("label")
        if other_label or {first.split, other.split} == {"train", "test"}:
            raise FedmoreError(
                f"{first.path} and {other.path} are the same image, "
                f"with different {'labels' if other_label else 'splits'}.",
                "Remove the one that is wrong.",
            )


def _same_images(sources: list[Source]) -> Iterator[tuple[list[Source], bool]]:
    """Each group of copies, and whether their image is blank."""
    suspects = []
    for group in _groups((s for s in sources if s.shape), lambda s: (s.shape, s.position)):
        is_mixed = len({source.encoding for source in group}) > 1
        suspects += [group] if is_mixed else _groups(group, lambda s: s.compressed_bytes)
    with ThreadPoolExecutor(_THREADS) as pool:
        for group in suspects:
            for alike in _alike(pool.map(partial(_print, is_whole=False), group)):
                has_more = (alike[0].source.shape or (1,))[0] > 1
                whole = pool.map(_print, (p.source for p in alike)) if has_more else alike
                for same in _alike(whole):
                    yield [p.source for p in same], not same[0].thumbnails.any()


def _print(source: Source, is_whole: bool = True) -> _Print | None:
    digest, thumbnails = hashlib.sha256(), []
    try:
        with reading(source.path):
            for stored in source.decode() if is_whole else [_first_with_content(source)]:
                frame = np.ascontiguousarray(np.nan_to_num(stored), np.float32)
                digest.update(frame.data)
                thumbnails.append(resize(frame, _THUMBNAIL, _THUMBNAIL))
    except FedmoreError:
        return None
    small = np.ravel(thumbnails)
    return _Print(source, digest.digest(), (small - small.mean()) / (small.std() or 1))


def _first_with_content(source: Source) -> NDArray[Any]:
    """Volumes often begin alike, with blank slices."""
    for frame in source.decode():
        if frame.min() < frame.max():
            break
    return frame


def _alike(found: Iterable[_Print | None]) -> list[list[_Print]]:
    """In one encoding only equal pixels count, as neighbouring frames of a cine look alike too."""
    prints = [entry for entry in found if entry]
    sets = DisjointSet(range(len(prints)))
    for first, *others in _groups(range(len(prints)), lambda index: prints[index].digest):
        for other in others:
            sets.merge(first, other)
    comparable = [i for i, entry in enumerate(prints) if entry.thumbnails.any()]
    for group in _groups(comparable, lambda index: prints[index].thumbnails.size):
        encodings = [prints[index].source.encoding for index in group]
        if len(set(encodings)) > 1:
            tree = KDTree([prints[index].thumbnails for index in group])
            for a, b in tree.query_pairs(_ALIKE, p=np.inf):
                if encodings[a] != encodings[b]:
                    sets.merge(group[a], group[b])
    return [[prints[index] for index in subset] for subset in sets.subsets() if len(subset) > 1]


def _groups(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Those with more than one member."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return [group for group in groups.values() if len(group) > 1]
