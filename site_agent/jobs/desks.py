"""Working on several jobs: each has a desk, with a trainer of its own, and they compute in turn.

A desk that waits for the other sites of a sum has given up its turn, and so holds up no other job.
"""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property

from flwr.app import Message
from flwr.clientapp import ClientApp

from fedmore.protocol.messages import Instruction, Reply
from site_agent.jobs.client_app import build_client_app, jobs_beside
from site_agent.jobs.host import Host, Trainer, Turn
from site_agent.network.heartbeat import Heartbeat
from site_agent.policy.refusals import Failure

MOST_DESKS = 4

_IDLE_SECONDS = 20
_TICK_SECONDS = 0.05

Serve = Callable[[ClientApp, Message], None]


class _Desk:
    """It has one thread for life, since a trainer ends with the thread that started it."""

    def __init__(
        self, host: Host, make_trainer: Callable[[Host], Trainer], heartbeat: Heartbeat
    ) -> None:
        self.job = ""
        self.thread = ThreadPoolExecutor(1)
        self.work: dict[str, Future[None]] = {}
        self.used_at = self.rested_at = time.monotonic()
        self._host, self._make_trainer = host, make_trainer
        self.app = build_client_app(host, self._answer, heartbeat)

    @cached_property
    def trainer(self) -> Trainer:
        return self._make_trainer(self._host)

    @property
    def is_busy(self) -> bool:
        return not all(work.done() for work in self.work.values())

    @property
    def is_idle(self) -> bool:
        return not self.is_busy and time.monotonic() > self.used_at + _IDLE_SECONDS

    def rest(self, is_between_jobs: bool) -> None:
        if "trainer" in vars(self) and self._host.turn.try_to_take():
            try:
                self.trainer.rest(is_between_jobs=is_between_jobs)
            finally:
                self._host.turn.end()

    def close(self) -> None:
        if "trainer" in vars(self):
            self.trainer.close()

    def _answer(self, instruction: Instruction, is_wanted: Callable[[], bool]) -> Reply | Failure:
        trainer = self.trainer
        self._host.turn.take(is_wanted)
        try:
            return trainer.answer(instruction, is_wanted)
        finally:
            self._host.turn.end()
            self.used_at = time.monotonic()


class Desks:
    def __init__(
        self,
        host: Host,
        make_trainer: Callable[[Host], Trainer],
        heartbeat: Heartbeat,
        serve: Serve,
    ) -> None:
        computing = threading.Lock()
        self._new: Callable[[], _Desk] = lambda: _Desk(
            replace(host, turn=Turn(computing)), make_trainer, heartbeat
        )
        self._heartbeat, self._serve = heartbeat, serve
        self._desks = [first := self._new()]
        self.device = first.thread.submit(lambda: first.trainer.device).result()

    def in_hand(self) -> list[str]:
        """The ids of the messages that have not been answered."""
        for desk in self._desks:
            for name in [name for name, work in desk.work.items() if work.done()]:
                desk.work.pop(name).result()
        return [name for desk in self._desks for name in desk.work]

    def take(self, message: Message) -> None:
        """It waits for a desk. A job's earlier message that has not been begun is out of date."""
        job, beside = message.metadata.group_id, jobs_beside(message)
        while not (desk := self._desk_for(job, beside)):
            time.sleep(_TICK_SECONDS)
        desk.work = {name: work for name, work in desk.work.items() if not work.cancel()}
        desk.job = job
        desk.work[message.metadata.message_id] = desk.thread.submit(self._serve, desk.app, message)

    def rest(self) -> None:
        """Give back the memory of desks that have had no work for a while."""
        for desk in [desk for desk in self._desks if desk.is_idle]:
            # In an outage the job may go on, and the trainer may hold a finished round.
            is_between_jobs = desk.job not in self._heartbeat.running_jobs
            if is_between_jobs and desk is not self._desks[0]:
                self._desks.remove(desk)
                desk.thread.submit(desk.close)
                desk.thread.shutdown(wait=False)
            elif time.monotonic() > desk.rested_at + _IDLE_SECONDS:
                desk.rested_at = time.monotonic()
                desk.thread.submit(desk.rest, is_between_jobs)

    def _desk_for(self, job: str, beside: Collection[str]) -> _Desk | None:
        own = (desk for desk in self._desks if desk.job == job)
        free = (desk for desk in self._desks if desk.job not in beside or desk.is_idle)
        if found := next(own, None) or next(free, None):
            return found
        if len(self._desks) < MOST_DESKS:
            self._desks.append(self._new())
            return self._desks[-1]
        unused = (desk for desk in self._desks if not desk.is_busy)
        return min(unused, key=lambda desk: desk.used_at, default=None)
