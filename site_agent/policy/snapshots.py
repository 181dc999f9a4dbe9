"""Snapshots: which patients a data set held, and what it held of each.

Figures on two snapshots that differ by one patient would differ by that patient's part.
"""

import hashlib
import hmac
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import starmap
from json.encoder import encode_basestring_ascii as quoted
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedmore.errors import Cause, RefusalError
from fedmore.system.files import file_digest
from site_agent.policy.approval import Request
from site_agent.storage.ledger import Hold
from site_agent.storage.vault import Vault
from tasks.catalogue import Catalogue

Digest = Callable[[Path], str]


@dataclass(frozen=True)
class Snapshot:
    marks: NDArray[np.uint64]
    """For each patient, a keyed hash of who they are, and one of that with all their data."""

    @classmethod
    def take(cls, catalogue: Catalogue, secret: bytes, digest: Digest = file_digest) -> Self:
        """It depends on no setting of a job, and not on where or when the files were saved."""

        def marks_of(patient: str, held: str) -> bytes:
            # Lists as json.dumps would write them, in a fifth of the time.
            who, split = f'["snapshot", {quoted(patient)}', catalogue.stated.get(patient)
            what = f"{who}, {quoted(split) if split else 'null'}, {quoted(held)}]"
            first = hmac.digest(secret, f"{who}]".encode(), "sha256")
            return first[:8] + hmac.digest(secret, what.encode(), "sha256")[:8]

        contents = catalogue.contents or _contents(catalogue, digest)
        marks = starmap(marks_of, contents.items())
        return cls.from_bytes(b"".join(sorted(marks)))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(np.frombuffer(content, "<u8").reshape(-1, 2))

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.marks.tobytes()).hexdigest()[:16]

    def patients_apart(self, other: Self) -> int:
        """Those added or removed, or if there are none, those whose data has changed.

        An export that rewrites every file, or renames everyone, must not hide one patient more.
        """
        moved = len(np.setxor1d(self.marks[:, 0], other.marks[:, 0]))
        if moved == len(self.marks) + len(other.marks):
            return abs(len(self.marks) - len(other.marks)) or moved
        return moved or len(np.setdiff1d(self.marks[:, 1], other.marks[:, 1]))


def require_pinned(request: Request, digest: str) -> None:
    if (pin := request.entry.pin) and pin.snapshot != digest:
        raise RefusalError(
            Cause.DATA,
            "The site's data has changed since the job began, and its vault no longer holds the "
            "earlier data. It can join a new job.",
        )


def admit(vault: Vault, request: Request, task: str, snapshot: Snapshot, fewest: int) -> None:
    """Compared across a task's data sets, removed ones too, since they may hold the same people."""
    require_pinned(request, snapshot.digest)
    kind = f"snapshot.{task}"
    if snapshot.digest in (earlier := vault.names(kind)):
        return
    others = (Snapshot.from_bytes(vault.get(f"{kind}.{digest}") or b"") for digest in earlier)
    if (apart := min(map(snapshot.patients_apart, others), default=fewest)) < fewest:
        why = (
            f"the data seems to differ by only {apart} patient(s) from data that has answered "
            "before, so the change in the figures would be theirs"
        )
        request.require_approval(Hold(why=why, matter=snapshot.digest, is_for_data=True))
    vault.put(f"{kind}.{snapshot.digest}", snapshot.marks.tobytes())


def _contents(catalogue: Catalogue, digest: Digest) -> Mapping[str, str]:
    owners = defaultdict(set)
    for record in catalogue.records:
        owners[record.path].add(record.patient)
    held = defaultdict(list)
    for record in catalogue.records:
        # A table is many patients', and their fields say what it holds of each.
        files = (record.path, *record.companions) if len(owners[record.path]) == 1 else ()
        digests = map(digest, filter(Path.is_file, files))
        held[record.patient].append(json.dumps([dict(record.fields), *digests]))
    return {patient: "".join(sorted(parts)) for patient, parts in held.items()}
