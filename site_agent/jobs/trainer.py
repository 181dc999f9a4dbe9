"""The trainer process: a worker whose host is at the other end of a pipe."""

import sys
import time
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from fedmore.protocol.messages import Instruction, Reply
from fedmore.system.calls import Line
from fedmore.system.child import die_with_parent
from site_agent.home import SiteHome
from site_agent.jobs.host import Host
from site_agent.jobs.worker import Worker
from site_agent.policy.refusals import Failure
from site_agent.training.device import checked_device, release_memory, warm_up

_SECONDS_BETWEEN_QUESTIONS = 0.25


class _Trainer:
    def __init__(self, pipe: str, folder: str, site: str, device: str, threads: str) -> None:
        self.line = line = Line(Connection(int(pipe)), {"trainer": self})
        link, log, metrics = line.remote("link", site=site), *map(line.remote, ("log", "metrics"))
        self._host = Host(SiteHome(Path(folder)), link, log, metrics, line.remote("turn"))
        self._wanted = line.remote("wanted")
        self._device = device
        self._asked_at = 0.0
        warm_up(int(threads))

    def check_device(self) -> str:
        self._device = str(checked_device(self._device))
        return self._device

    def answer(self, instruction: Instruction) -> Reply | Failure:
        self._asked_at = time.monotonic()
        return self._worker.answer(instruction, self._is_wanted)

    def rest(self) -> bool:
        """Says whether it still holds a GPU."""
        release_memory()
        return bool(torch.cuda.is_initialized())

    @cached_property
    def _worker(self) -> Worker:
        return Worker(self._host, torch.device(self._device))

    def _is_wanted(self) -> bool:
        if (now := time.monotonic()) < self._asked_at + _SECONDS_BETWEEN_QUESTIONS:
            return True
        self._asked_at = now
        return bool(self._wanted.now())


def main() -> None:
    die_with_parent()
    try:
        _Trainer(*sys.argv[1:]).line.serve()
    except (EOFError, ConnectionError):
        sys.exit(1)
