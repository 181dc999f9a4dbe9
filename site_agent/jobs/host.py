"""What the agent gives to whatever answers its instructions, and expects of it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from fedmore.errors import Cause, RefusalError
from fedmore.protocol.messages import Instruction, Reply
from fedmore.system.logs import Log
from site_agent.home import SiteHome
from site_agent.metrics import SiteMetrics
from site_agent.network.transfer import Link
from site_agent.policy.refusals import MOVED_ON, Failure

_TICK_SECONDS = 0.5


class Turn:
    """One job's claim on the site, which computes and fills its vault for one job at a time."""

    def __init__(self, computing: "threading.Lock | None" = None) -> None:
        self._computing = computing or threading.Lock()
        self._is_held = False

    def take(self, is_wanted: Callable[[], bool]) -> None:
        while not self.try_to_take(_TICK_SECONDS):
            if not is_wanted():
                raise RefusalError(Cause.STALE, MOVED_ON)

    def try_to_take(self, seconds: float = 0) -> bool:
        self._is_held = self._computing.acquire(timeout=seconds)
        return self._is_held

    def end(self) -> None:
        if self._is_held:
            self._is_held = False
            self._computing.release()


@dataclass(frozen=True)
class Host:
    home: SiteHome
    link: Link
    log: Log
    metrics: SiteMetrics
    turn: Turn = field(default_factory=Turn)


class Trainer(Protocol):
    @property
    def device(self) -> object: ...

    def answer(
        self, instruction: Instruction, is_wanted: Callable[[], bool]
    ) -> Reply | Failure: ...

    def rest(self, *, is_between_jobs: bool) -> None:
        """There has been no instruction for a while, so give memory back."""

    def close(self) -> None: ...
