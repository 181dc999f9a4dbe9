"""Which sites are connected."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from grpc import StatusCode

from coordinator.refusals import RefusalError
from fedmore.rpc.options import BEAT_SECONDS

ABSENCE_SECONDS = 5.0
"""A site that drops its connection is waited for this long, in case it comes straight back."""

_CHALLENGE_SECONDS = 4 * BEAT_SECONDS


@dataclass
class Seat:
    instance: str
    key_fingerprint: str
    hang_up: Callable[[], object]
    last_beat: float = field(default_factory=time.monotonic)


class Presence:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._seats: dict[str, Seat] = {}
        self._left_at: dict[str, float] = {}
        self.started_at = time.monotonic()

    def seats(self) -> dict[str, Seat]:
        with self._changed:
            return dict(self._seats)

    def is_gone(self, site: str) -> bool:
        with self._changed:
            left_at = self._left_at.get(site, self.started_at)
            return site not in self._seats and time.monotonic() > left_at + ABSENCE_SECONDS

    @contextmanager
    def seated(self, site: str, seat: Seat) -> Iterator[None]:
        """Seat an agent. It may take over from one that has fallen silent, not from a live one."""
        with self._changed:
            if (holder := self._seats.get(site)) and holder.instance != seat.instance:
                challenged = time.monotonic()
                self._changed.wait_for(
                    lambda: self._seats.get(site) is not holder, _CHALLENGE_SECONDS
                )
                holder = self._seats.get(site)
                if holder and holder.last_beat > challenged:
                    raise RefusalError(
                        StatusCode.ALREADY_EXISTS,
                        f"Another agent is connected as {site}.",
                        "Stop it first. Each site needs an invitation of its own.",
                    )
            if holder:
                holder.hang_up()
            seat.last_beat = time.monotonic()
            self._seats[site] = seat
        try:
            yield
        finally:
            with self._changed:
                if self._seats.get(site) is seat:
                    del self._seats[site]
                    self._left_at[site] = time.monotonic()
                    self._changed.notify_all()
