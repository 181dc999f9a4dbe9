"""The audit log: one JSON entry a line, each holding the hash of the line before it."""

import fcntl
import hashlib
import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedmore.errors import FedmoreError

AUDIT_FILE = "audit.jsonl"

_START = "0" * 64
_HASH_FIELD = b', "hash": "'
_TAIL_BYTES = len(_HASH_FIELD) + len(_START) + len(b'"}\n')


class AuditLog:
    def __init__(self, folder: Path) -> None:
        self._path = folder / AUDIT_FILE

    def record(self, event: str, **fields: Any) -> None:
        """Append an entry, whole and on disk, or raise and leave the log as it was."""
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        with os.fdopen(descriptor, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            end = _end_of_last_line(descriptor)
            tail = os.pread(descriptor, _TAIL_BYTES, max(end - _TAIL_BYTES, 0))
            entry = {
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "event": event,
                **fields,
                "previous": _stated_hash(tail) if end else _START,
            }
            body = json.dumps(entry, default=str).encode().removesuffix(b"}")
            line = body + _HASH_FIELD + hashlib.sha256(body).hexdigest().encode() + b'"}\n'
            file.truncate(end)
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(descriptor)
            except OSError:
                file.truncate(end)
                raise


@dataclass(frozen=True)
class Verified:
    entries: int
    head: str
    """The last entry's hash. Kept elsewhere, it pins everything up to that entry."""


def verify(folder: Path, earlier_head: str | None = None) -> Verified:
    path = folder / AUDIT_FILE
    head, count, pinned = _START, 0, earlier_head is None
    with path.open("rb") as file:
        for line in file:
            if not line.endswith(b"\n"):
                break
            count += 1
            body = line[:-_TAIL_BYTES]
            digest = hashlib.sha256(body).hexdigest()
            if line[-_TAIL_BYTES:] != _HASH_FIELD + digest.encode() + b'"}\n':
                raise _broken(f"Line {count} of {path} has been changed.")
            if not body.endswith(f'"previous": "{head}"'.encode()):
                raise _broken(f"Entries were removed, added or moved at line {count} of {path}.")
            head = digest
            pinned = pinned or head == earlier_head
    if not pinned:
        raise _broken(f"No entry of {path} has that hash, so it was cut short or rewritten.")
    return Verified(count, head)


def _broken(problem: str) -> FedmoreError:
    return FedmoreError(problem, "Compare it with a backup, and find out who had access.")


def _stated_hash(tail: bytes) -> str:
    return tail[len(_HASH_FIELD) :][: len(_START)].decode(errors="replace")


def _end_of_last_line(descriptor: int) -> int:
    """A power cut can leave half an entry, for an action that then never took place."""
    end = os.fstat(descriptor).st_size
    while end and os.pread(descriptor, 1, end - 1) != b"\n":
        end -= 1
    return end
