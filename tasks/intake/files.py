"""Finding files."""

import os
from collections.abc import Iterator
from pathlib import Path

from fedmore.errors import FedmoreError
from tasks.catalogue import SPLIT_SPELLINGS, Split


def require_folder(path: Path) -> None:
    if not path.is_dir():
        problem = "is not a folder" if path.exists() else "does not exist"
        raise FedmoreError(f"{path} {problem}.", "Give the folder that holds the data.")


def files_under(folder: Path) -> Iterator[Path]:
    """Every file, in a fixed order. Linked folders are followed, each once."""
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders.sort()
        yield from (Path(parent, name) for name in sorted(names))


def folder_names(path: Path, root: Path) -> list[str]:
    """Of the folders between `root` and a file, in lower case."""
    return [name.strip().casefold() for name in path.relative_to(root).parts[:-1]]


def split_named_in(folders: list[str]) -> Split | None:
    return next((SPLIT_SPELLINGS[name] for name in folders if name in SPLIT_SPELLINGS), None)


def _raise(error: OSError) -> None:
    raise error
