"""Uploads on their way into an aggregate."""

import secrets
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from fedmore.errors import DamagedError, Denial, RefusalError
from fedmore.protocol.limits import MAX_UPLOAD_BYTES
from fedmore.protocol.sealed import Header, largest_size
from fedmore.system.files import PARTIAL_SUFFIX, private_folder


@dataclass(frozen=True)
class _Expected:
    site: str
    word_count: int | None
    """The most that it may have."""


class Uploads:
    """An upload is taken only from the site that holds its ticket, while that ticket is open."""

    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self._folder = private_folder(folder)
        self._expected: dict[str, _Expected] = {}
        self._lock = threading.Lock()

    @contextmanager
    def expecting(self, tickets: Mapping[str, str], word_count: int | None) -> Iterator[None]:
        """Open each site's ticket. Afterwards their uploads are deleted, and late ones refused."""
        self._expected = {ticket: _Expected(site, word_count) for site, ticket in tickets.items()}
        try:
            yield
        finally:
            with self._lock:
                self._expected = {}
                for ticket in tickets.values():
                    self.path(ticket).unlink(missing_ok=True)

    def path(self, ticket: str) -> Path:
        """Exists once the upload is whole and well formed."""
        return self._folder / f"{ticket}.sealed"

    def word_count(self, ticket: str) -> int:
        """Of a whole upload, or 0 if there is none."""
        if not self.path(ticket).exists():
            return 0
        with self.path(ticket).open("rb") as file:
            return Header.read(file).word_count

    def receive(self, site: str, ticket: str, size: int, chunks: Iterable[bytes]) -> None:
        word_count = self._require_open(site, ticket).word_count
        limit = min(largest_size(word_count or MAX_UPLOAD_BYTES, 1), MAX_UPLOAD_BYTES)
        if size > limit:
            raise RefusalError(
                Denial.LIMIT,
                f"An upload of {size:,} bytes is past the limit of {limit:,}.",
            )
        partial = self._folder / f"{secrets.token_hex(8)}{PARTIAL_SUFFIX}"
        try:
            # Not synced: a crash repeats the round anyway, and the aggregate is synced.
            with partial.open("w+b") as file:
                for chunk in chunks:
                    self._require_open(site, ticket)
                    if file.tell() + len(chunk) > size:
                        raise DamagedError("it is longer than was announced")
                    file.write(chunk)
                _check_update(file, size, word_count)
            with self._lock:
                self._require_open(site, ticket)
                partial.replace(self.path(ticket))
        finally:
            partial.unlink(missing_ok=True)

    def _require_open(self, site: str, ticket: str) -> _Expected:
        expected = self._expected.get(ticket)
        if expected is None or expected.site != site:
            raise RefusalError(Denial.UNWANTED, "No such upload is wanted from this site now.")
        return expected


def _check_update(file: BinaryIO, size: int, word_count: int | None) -> None:
    received = file.tell()
    file.seek(0)
    header = Header.read(file)
    if not received == size == header.file_size or len(header.receipts) != 1:
        raise DamagedError("it is not one whole update")
    if word_count and header.word_count > word_count:
        raise DamagedError("it is larger than this job's model")
