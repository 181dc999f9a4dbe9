"""The shared keys that a site has held. Only the newest seals."""

from collections.abc import Iterator
from dataclasses import dataclass

from fedmore.more.key import SharedKey


@dataclass(frozen=True)
class KeyRing:
    newest: SharedKey
    earlier: tuple[SharedKey, ...] = ()

    def __iter__(self) -> Iterator[SharedKey]:
        return iter((self.newest, *self.earlier))
