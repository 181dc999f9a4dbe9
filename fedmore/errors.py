"""Errors that a person can act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class FedmoreError(Exception):
    """A problem and its remedy. Commands print both, without a traceback."""

    def __init__(self, problem: str, hint: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.problem} {self.hint}".strip()


def require_format(what: str, found: int, supported: int) -> None:
    """Refuse a stored format that this release does not know, by name."""
    if found != supported:
        raise FedmoreError(
            f"{what} has format version {found}, and this fedmore reads version {supported}.",
            "Upgrade fedmore." if found > supported else "Restore it from a backup.",
        )


def suggest(unknown: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if close := get_close_matches(unknown.lower(), choices, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(choices)}."
