"""The folder in which a coordinator, a site or an operator keeps its settings, keys and state."""

import shutil
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import BaseModel

from fedmore.errors import FedmoreError
from fedmore.system.files import private_folder, write_atomically
from fedmore.validation import Model, read_toml, validate


@contextmanager
def new_home(folder: Path) -> Iterator[None]:
    """Set up an empty folder. If that fails it is left empty, ready for another try."""
    if folder.exists() and (not folder.is_dir() or _contents(folder)):
        raise FedmoreError(
            f"{folder} is not an empty folder, and init never overwrites.",
            "Choose another with --dir.",
        )
    private_folder(folder).chmod(0o700)
    try:
        yield
    except BaseException:
        for path in _contents(folder):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        raise


def read_settings(path: Path, model: type[Model]) -> Model:
    if not path.is_file():
        raise FedmoreError(
            f"There is no {path.name} in {path.parent}.",
            f"Give the folder with --dir, or set one up with 'fedmore {path.stem} init'.",
        )
    return validate(model, read_toml(path), str(path))


def write_settings(path: Path, settings: BaseModel) -> None:
    """Write each setting under a comment that says what it does."""
    paragraphs = []
    for name, value in settings.model_dump(mode="json").items():
        if value != {}:
            description = type(settings).model_fields[name].description or ""
            comment = textwrap.indent(textwrap.fill(description, 78), "# ")
            line = f"# {name} =\n" if value is None else tomlkit.dumps({name: value})
            paragraphs.append(f"{comment}\n{line}")
    write_atomically(path, "\n".join(paragraphs).encode())


@contextmanager
def editing(path: Path) -> Iterator[Any]:
    """A settings file to change, which keeps its owner's comments."""
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    yield document
    write_atomically(path, tomlkit.dumps(document).encode())


def _contents(folder: Path) -> list[Path]:
    # A volume of its own comes with lost+found.
    return [path for path in folder.iterdir() if path.name != "lost+found"]
