"""Words and receipts on their way into a sum."""

import io
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from fedmore.errors import DamagedError, Denial, RefusalError
from fedmore.protocol.limits import MAX_UPLOAD_BYTES
from fedmore.protocol.sealed import WORD, Header, add_words
from fedmore.system.files import private_folder, write_atomically


@dataclass
class _Upload:
    site: str
    most_bytes: int
    durable: bool
    edition: tuple[str, int] = ("", 0)
    """Which sealing it is of, and its size."""
    received: int = 0
    is_whole: bool = False
    receipt: bytes | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Uploads:
    """An upload is taken only from the site that it is expected from, while it is expected."""

    def __init__(self, folder: Path) -> None:
        """Only a group that has left a note outlasts a restart."""
        self._folder = folder
        self._uploads: dict[str, _Upload] = {}
        for path in list(private_folder(folder).iterdir()):
            if not (
                path.suffix in {".words", ".receipt", ".note"} and self._note(path.stem).exists()
            ):
                path.unlink()
        for path in folder.glob("*.words"):
            receipt = path.with_suffix(".receipt")
            self._uploads[path.stem] = _Upload(
                site="",
                most_bytes=0,
                durable=True,
                received=path.stat().st_size,
                is_whole=True,
                receipt=receipt.read_bytes() if receipt.exists() else None,
            )

    def expect(self, names: Mapping[str, str], most_words: int | None, *, durable: bool) -> None:
        most = MAX_UPLOAD_BYTES if most_words is None else most_words * WORD.itemsize
        self._uploads.update({name: _Upload(site, most, durable) for site, name in names.items()})

    def close(self, names: Iterable[str]) -> None:
        """Delete them, and refuse any that come late."""
        for name in names:
            self._note(name).unlink(missing_ok=True)
            if upload := self._uploads.pop(name, None):
                with upload.lock:
                    self._path(name).unlink(missing_ok=True)
                    self._path(name).with_suffix(".receipt").unlink(missing_ok=True)

    @contextmanager
    def expecting(self, names: Mapping[str, str], most_words: int | None) -> Iterator[None]:
        """For models that are no part of a sum."""
        self.expect(names, most_words, durable=False)
        try:
            yield
        finally:
            self.close(names.values())

    def receive(
        self, site: str, name: str, edition: str, size: int, offset: int, chunks: Iterable[bytes]
    ) -> int:
        """Take a piece, unless it would leave a gap. Gives how many bytes there are by now."""
        upload = self._expected(site, name)
        if size > upload.most_bytes:
            limit = f"An upload of {size:,} bytes is past the limit of {upload.most_bytes:,}."
            raise RefusalError(Denial.LIMIT, limit)
        if size % WORD.itemsize:
            raise DamagedError("it is not made of whole words")
        with upload.lock:
            self._expected(site, name)
            if upload.edition != (edition, size):
                if upload.is_whole and upload.durable:
                    raise _unwanted()
                upload.edition, upload.received, upload.is_whole = (edition, size), 0, False
                upload.receipt = None
                self._path(name).write_bytes(b"")
            file = self._path(name).open("ab", buffering=0)
        with file:
            # A piece that was held up on its way may arrive beside the one that replaces it.
            for chunk in chunks:
                if offset + len(chunk) > size:
                    raise DamagedError("it is longer than was announced")
                with upload.lock:
                    if self._expected(site, name).edition != (edition, size):
                        raise _unwanted()
                    while offset <= upload.received < offset + len(chunk):
                        upload.received += file.write(memoryview(chunk)[upload.received - offset :])
                offset += len(chunk)
            with upload.lock:
                if upload.edition == (edition, size) and upload.received == size:
                    if upload.durable:
                        os.fsync(file.fileno())
                    upload.is_whole = True
                return upload.received

    def word_count(self, name: str) -> int | None:
        upload = self._uploads.get(name)
        return upload.received // WORD.itemsize if upload and upload.is_whole else None

    def add_receipt(self, name: str, receipt: bytes) -> None:
        if (upload := self._uploads.get(name)) and not upload.receipt:
            # It counts even on a full disk, or another group could be set against this one.
            upload.receipt = receipt
            if upload.durable:
                write_atomically(self._path(name).with_suffix(".receipt"), receipt)

    def receipt(self, name: str) -> bytes | None:
        upload = self._uploads.get(name)
        return upload.receipt if upload and upload.is_whole else None

    def size(self, name: str) -> int:
        return self._uploads[name].received + len(self.receipt(name) or b"")

    def add(self, names: Collection[str], target: BinaryIO) -> Header:
        receipts = [self.receipt(name) or b"" for name in names]
        return add_words(list(map(self._path, names)), receipts, target)

    def sum_of(self, names: Collection[str]) -> bytes:
        self.add(names, target := io.BytesIO())
        return target.getvalue()

    def keep_note(self, group: str, note: str) -> None:
        """It lasts until the group's uploads are closed."""
        write_atomically(self._note(group), note.encode())

    def notes(self) -> list[str]:
        return [path.read_text() for path in self._folder.glob("*.note")]

    def _note(self, name: str) -> Path:
        """An upload's name begins with its group's."""
        return self._folder / f"{name.partition('-')[0]}.note"

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.words"

    def _expected(self, site: str, name: str) -> _Upload:
        upload = self._uploads.get(name)
        if upload is None or upload.site != site:
            raise _unwanted()
        return upload


def _unwanted() -> RefusalError:
    return RefusalError(Denial.UNWANTED, "No such upload is wanted from this site now.")
