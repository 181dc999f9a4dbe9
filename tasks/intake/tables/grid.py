"""What a text file and a workbook's sheet have in common, before a header is chosen."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from fedmore.errors import FedmoreError
from tasks.intake.tables.table import Cells, Indices

MAX_BYTES = 256 * 2**20
MAX_COLUMNS = 20_000
MAX_LINES_ABOVE_HEADER = 50


@dataclass(frozen=True)
class Body:
    columns: list[Cells]
    lines: Indices
    stored: list[frozenset[str]] | None = None


class Grid(Protocol):
    name: str
    """The separator, or the sheet's name."""

    def top(self) -> Iterator[tuple[int, list[str]]]:
        """The lines that could be the header, each with the number of its last line."""

    def below(self, line: int, header: list[str]) -> Body:
        """A column for each of the header's."""


def require_within_limit(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise FedmoreError(f"{path} is past the limit of {limit >> 20} MiB.", "Split it.")
