"""What the running job is doing at this moment. It is not stored, so it cannot go stale."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedmore.messages import Refusal
from fedmore.status import State


@dataclass
class Activity:
    job: str
    state: State = State.RUNNING
    detail: str = "starting"
    awaited: Sequence[str] = ()
    refusals: dict[str, Refusal] = field(default_factory=dict)
    ready: set[str] = field(default_factory=set)
    """The sites that have accepted the job, with data for it, and so may fetch its models."""
    interrupted: threading.Event = field(default_factory=threading.Event)
    """Set when the job is cancelled or the coordinator stops."""

    def report(self, state: State, detail: str, awaited: Sequence[str] = ()) -> None:
        self.state, self.detail, self.awaited = state, detail, awaited
