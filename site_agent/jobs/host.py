"""What the agent gives to whatever answers its instructions, and expects of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from fedmore.protocol.messages import Instruction, Reply
from fedmore.system.logs import Log
from site_agent.home import SiteHome
from site_agent.metrics import SiteMetrics
from site_agent.network.transfer import Link
from site_agent.policy.refusals import Failure


@dataclass(frozen=True)
class Host:
    home: SiteHome
    link: Link
    log: Log
    metrics: SiteMetrics


class Trainer(Protocol):
    @property
    def device(self) -> object: ...

    def answer(
        self, instruction: Instruction, is_wanted: Callable[[], bool]
    ) -> Reply | Failure: ...

    def rest(self, *, is_between_jobs: bool) -> None:
        """There has been no instruction for a while, so give memory back."""
