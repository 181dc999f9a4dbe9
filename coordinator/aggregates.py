"""Sealed aggregates, as files beside the database that names them."""

from collections.abc import Collection, Sequence
from pathlib import Path

from fedmore.files import atomic_writer, private_folder
from fedmore.sealed import Header, add_files


class Aggregates:
    def __init__(self, folder: Path, job: str) -> None:
        self.folder = folder / "aggregates" / job

    def path(self, round_number: int) -> Path:
        return self.folder / f"{round_number}.sealed"

    def add(self, round_number: int, updates: Sequence[Path]) -> Header:
        """Write the sum of the updates. It counts only once the database has its round."""
        private_folder(self.folder)
        with atomic_writer(self.path(round_number)) as file:
            return add_files(updates, file)

    def keep_only(self, round_numbers: Collection[int]) -> None:
        """This also clears what a crash left half written or uncommitted."""
        wanted = {self.path(number) for number in round_numbers}
        for path in set(self.folder.glob("*")) - wanted:
            path.unlink()
