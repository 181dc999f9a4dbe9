"""Checking what people write: every mistake at once, each under its key's name."""

import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from fedmore.errors import FedmoreError, suggest

Model = TypeVar("Model", bound=BaseModel)


class Strict(BaseModel):
    """An immutable record that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


def check_name(name: str) -> str:
    """Names go into certificates, file names and metrics, so they stay plain."""
    plain = all(letter in "abcdefghijklmnopqrstuvwxyz0123456789-" for letter in name)
    if not (plain and 1 <= len(name) <= 48 and name[0] != "-"):
        raise ValueError("use 1 to 48 lower-case letters, digits and hyphens, such as st-mary")
    return name


Name = Annotated[str, AfterValidator(check_name)]


def one_plain_line(text: str) -> str:
    """For another member's words, which must not pass for lines of ours."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())[:500]


def validate(model: type[Model], values: Mapping[str, Any], source: str) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        mistakes = "".join(f"\n  {mistake}" for mistake in _describe(error, model))
        raise FedmoreError(f"There are mistakes in {source}:{mistakes}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise FedmoreError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise FedmoreError(
            f"{path} is not valid TOML: {error}.",
            "Write each setting as key = value, with text in straight quotes, "
            "true and false in lower case, and numbers plain.",
        ) from None


def _describe(error: ValidationError, model: type[BaseModel]) -> Iterator[str]:
    for mistake in error.errors():
        path = [str(part) for part in mistake["loc"] if part != "[key]"]
        if mistake["type"] == "extra_forbidden" and path[:-1] and path[-1] in model.model_fields:
            cause = "this setting belongs above the first [table] line"
        elif mistake["type"] == "extra_forbidden":
            cause = f"unknown setting. {suggest(path[-1], _keys_at(model, path[:-1]))}"
        elif mistake["type"] == "missing":
            cause = "this setting is required"
        else:
            cause = mistake["msg"].removeprefix("Value error, ")
            # A URL may hold a password.
            if not isinstance(mistake["input"], dict) and "@" not in str(mistake["input"]):
                cause += f" (found {mistake['input']!r:.80})"
        yield f"{'.'.join(path)}: {cause}" if path else cause


def _keys_at(model: type[BaseModel], path: list[str]) -> list[str]:
    for key in path:
        if field := model.model_fields.get(key):
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, BaseModel):
                    model = kind
    return list(model.model_fields)
