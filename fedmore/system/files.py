"""Files that appear whole or not at all, readable by their owner only."""

import errno
import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from fedmore.errors import FedmoreError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_writer(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Write `path` through a temporary file. If `durable`, it also survives a power cut."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, suffix=PARTIAL_SUFFIX)
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(descriptor)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        _sync_folder(path.parent)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    with atomic_writer(path, durable=durable) as file:
        file.write(content)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def require_new_file(path: Path) -> None:
    """Refuse to overwrite, or to write where there is no folder."""
    if path.exists():
        raise FedmoreError(
            f"{path} exists already.", "Give the file another name, or move that one away."
        )
    if not path.parent.is_dir():
        raise FedmoreError(f"The folder {path.parent} does not exist.", "Create it first.")


def unused_path(folder: Path, name: str, suffix: str) -> Path:
    """With a number after the name, if it is taken."""
    candidates = (folder / f"{name}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
    return next(path for path in candidates if not path.exists())


@contextmanager
def sole_user(folder: Path, who: str) -> Iterator[None]:
    """Hold a folder against other processes. The system lets go when the holder dies."""
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FedmoreError(
                f"Another {who} is running in {folder}.", "Stop it first, or use another folder."
            ) from None
        yield


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
