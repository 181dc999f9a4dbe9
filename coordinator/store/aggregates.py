"""Sealed aggregates, as files beside the database that names them."""

import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from coordinator.store.uploads import Uploads
from fedmore.errors import DamagedError
from fedmore.protocol.sealed import Header, identity
from fedmore.system.files import atomic_writer, private_folder

_LOCAL_MODELS = "local-models"


class Aggregates:
    def __init__(self, folder: Path, job: str) -> None:
        self.folder = folder / "aggregates" / job

    def path(self, round_number: int) -> Path:
        return self.folder / f"{round_number}.sealed"

    def add(self, round_number: int, uploads: Uploads, names: Collection[str]) -> Header:
        """Write the sum of the updates. It counts only once the database has its round."""
        private_folder(self.folder)
        with atomic_writer(self.path(round_number)) as file:
            return uploads.add(names, file)

    def keep_only(self, round_numbers: Collection[int]) -> None:
        """This also clears what a crash left half written or uncommitted."""
        wanted = {self.path(number) for number in round_numbers}
        for path in set(self.folder.glob("*")) - wanted:
            path.unlink()


class LocalModels:
    """Those that sites have shared for cross-site evaluation, kept only while their job runs."""

    def __init__(self, folder: Path, job: str) -> None:
        self._folder = folder / _LOCAL_MODELS / job

    def replace_all(self, uploads: Uploads, names: Mapping[str, str]) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        private_folder(self._folder)
        for site, name in names.items():
            with atomic_writer(self.path(site)) as file:
                uploads.add([name], file)

    def path(self, site: str) -> Path:
        return self._folder / f"{site}.sealed"

    def identities(self) -> dict[str, str]:
        found = {}
        for path in sorted(self._folder.glob("*.sealed")):
            with suppress(DamagedError), path.open("rb") as file:
                found[path.stem] = identity(Header.read(file).receipts)
        return found


def discard_local_models(folder: Path, but_for: Collection[str]) -> None:
    for path in (folder / _LOCAL_MODELS).glob("*"):
        if path.name not in but_for:
            shutil.rmtree(path)
