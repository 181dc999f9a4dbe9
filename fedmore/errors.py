"""Errors that a person can act on."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import StrEnum
from typing import Any


class FedmoreError(Exception):
    """A problem and its remedy. Commands print both, without a traceback."""

    def __init__(self, problem: str, hint: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.problem} {self.hint}".strip()

    def __reduce__(self) -> tuple[Any, ...]:
        """So that it can cross to another process, whatever its class's arguments are."""
        return Exception.__new__, (type(self), self.problem), vars(self)


class Cause(StrEnum):
    """Why a site refuses an instruction."""

    AGGREGATE = "aggregate"
    APPROVAL = "approval"
    DATA = "data"
    DISK = "disk"
    DIVERGED = "diverged"
    EARLIER_KEY = "earlier_key"
    ERROR = "error"
    KEY = "key"
    MEMORY = "memory"
    OFFER = "offer"
    POLICY = "policy"
    REJECTED = "rejected"
    SETTINGS = "settings"
    STALE = "stale"
    TRANSFER = "transfer"

    @property
    def is_final(self) -> bool:
        """Whether nothing done at the site could help, so that waiting has no point."""
        return self in {Cause.DIVERGED, Cause.EARLIER_KEY, Cause.SETTINGS}


class Denial(StrEnum):
    """Why the coordinator refuses a call."""

    DUPLICATE = "duplicate"
    FAILED = "failed"
    INVALID = "invalid"
    LIMIT = "limit"
    LOST = "lost"
    NO_MEMBER = "no_member"
    NOT_ALLOWED = "not_allowed"
    OVER = "over"
    RESTARTING = "restarting"
    UNKNOWN = "unknown"
    UNWANTED = "unwanted"


class RefusalError(FedmoreError):
    """One side says no, and the other is told this text. Raise it from whatever is private."""

    def __init__(self, cause: Cause | Denial, problem: str, hint: str = "") -> None:
        super().__init__(problem, hint)
        self.cause = cause


class SealError(RefusalError):
    """Sealed data is not what it should be."""

    def __init__(self, reason: str) -> None:
        super().__init__(Cause.AGGREGATE, f"The aggregate was rejected: {reason}.")


class DamagedError(SealError):
    """It is not even in the sealed format."""

    def __init__(self, how: str) -> None:
        RefusalError.__init__(self, Cause.AGGREGATE, f"The sealed data cannot be read: {how}.")


class DivergedError(ArithmeticError):
    """A model's values are no longer finite, or have left their range."""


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
