"""The agent's hold on its trainer: a warm child process that it can kill.

The trainer reads the data, computes and seals. It has no connection, and asks the agent for each
transfer. So the agent loads no PyTorch, and outlives whatever happens in there.
"""

import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from types import SimpleNamespace
from typing import Any

import psutil

from fedmore.errors import Cause, FedmoreError, RefusalError
from fedmore.protocol.messages import Instruction, Reply
from fedmore.system.calls import Line
from fedmore.system.child import Child
from site_agent.jobs.host import Host
from site_agent.policy.refusals import MOVED_ON, Failure, failure_of
from site_agent.settings import environment_for

TRAINER = "site_agent.jobs.trainer:main"

_TICK_SECONDS = 0.5
_GRACE_SECONDS = 3
"""For a trainer to stop by itself, and stay warm, once its work is no longer wanted."""
_LEAST_BUSY = 0.01
"""The share of a core that counts as work. A GPU's driver uses a little even when idle."""


class Supervisor:
    def __init__(self, host: Host) -> None:
        settings = host.home.read_settings()
        self._host = host
        self._threads = settings.threads
        self._stall_seconds = settings.stall_seconds
        self._wanted = SimpleNamespace(now=lambda: True)
        self._spawn(settings.device)
        try:
            self.device: str = self._trainer.check_device()
        except Exception as error:
            problem = error if isinstance(error, FedmoreError) else self._failed_start(error)
            host.log.error("not_started", detail=str(problem))
            raise problem from None

    def answer(self, instruction: Instruction, is_wanted: Callable[[], bool]) -> Reply | Failure:
        if not self._child.is_running:
            self._replace(self._ending())
        with suppress(FedmoreError):  # The trainer reports a mistake in the file.
            self._stall_seconds = self._host.home.read_settings().stall_seconds
        self._wanted.now = is_wanted
        try:
            outcome: Reply | Failure = self._trainer.answer(instruction)
        except Exception as error:
            has_ended = isinstance(error, EOFError | ConnectionError)
            outcome = failure_of(self._cause_of_death() if has_ended else error)
            self._replace(outcome.detail)
            return outcome
        finally:
            self._wanted.now = lambda: True
        # Only a new process is sure to be rid of a failed kernel, and of all its memory.
        if isinstance(outcome, Failure) and outcome.refusal.cause in {Cause.ERROR, Cause.MEMORY}:
            self._replace(outcome.refusal.reason)
        return outcome

    def rest(self, *, is_between_jobs: bool) -> None:
        # The age spares a file that an administrator's command is writing.
        with suppress(OSError):
            self._host.home.vault.sweep(older_than=10)
        try:
            # CUDA keeps some hundred megabytes for as long as its process lives.
            if self._trainer.rest() and is_between_jobs:
                self._replace("It held the GPU, and the site is idle.")
        except (EOFError, ConnectionError):
            self._replace(self._ending())
        except Exception as error:
            self._replace(str(error))

    def close(self) -> None:
        self._child.kill()
        self._pipe.close()

    def _spawn(self, device: str) -> None:
        host, (self._pipe, theirs) = self._host, Pipe()
        arguments = theirs.fileno(), host.home.folder, host.link.site, device, self._threads or 0
        with theirs:
            self._child = Child(
                TRAINER,
                *map(str, arguments),
                environment=environment_for(device),
                keep_open=[theirs.fileno()],
            )
        served = {"link": host.link, "log": host.log, "metrics": host.metrics, "turn": host.turn}
        line = Line(self._pipe, served | {"wanted": self._wanted}, self._wait)
        self._trainer: Any = line.remote("trainer")

    def _replace(self, why: str) -> None:
        self.close()
        self._host.log.info("trainer_replaced", detail=why)
        self._host.metrics.trainer_restarts.inc()
        self._spawn(self.device)

    def _wait(self) -> None:
        wanted_at = busy_at = time.monotonic()
        seconds, events = 0.0, 0
        while not self._pipe.poll(_TICK_SECONDS):
            now, work = time.monotonic(), _work_of(self._child.pid)
            if self._wanted.now():
                wanted_at = now
            elif now > wanted_at + _GRACE_SECONDS:
                raise RefusalError(Cause.STALE, MOVED_ON)
            if abs(work[0] - seconds) > _LEAST_BUSY * self._stall_seconds or work[1] != events:
                busy_at, (seconds, events) = now, work
            elif now > busy_at + self._stall_seconds:
                raise RefusalError(
                    Cause.DATA,
                    "The site's work stood still, as when a network share hangs.",
                    "Its administrator can check the share, or raise stall_seconds.",
                )
            if not self._child.is_running:
                # A process that a task has started may be holding the pipe open.
                raise EOFError

    def _ending(self) -> str:
        status = self._child.status()
        how = signal.strsignal(-status) if status and status < 0 else f"status {status}"
        return f"The trainer ended ({how})."

    def _failed_start(self, error: Exception) -> FedmoreError:
        why = self._ending() if isinstance(error, EOFError | ConnectionError) else str(error)
        return FedmoreError(
            f"The trainer did not start. {why}",
            "See its output above, and check that fedmore is installed with its 'site' extra.",
        )

    def _cause_of_death(self) -> Exception:
        if self._child.status() == -signal.SIGKILL:
            reason = "The site's trainer was killed, most likely for lack of memory."
            return RefusalError(Cause.MEMORY, reason, "Try a smaller batch_size.")
        return RuntimeError(self._ending())


def _work_of(pid: int) -> tuple[float, int]:
    """The seconds that it and its descendants have computed, and a count that any I/O raises."""
    seconds, events = 0.0, 0
    with suppress(psutil.Error):
        for process in [trainer := psutil.Process(pid), *trainer.children(recursive=True)]:
            seconds += sum(process.cpu_times()[:4])
            # Listing a slow share reads no bytes, but wakes the process for each answer.
            events += process.num_ctx_switches().voluntary
            events += process.io_counters().read_chars if psutil.LINUX else 0
    return seconds, events
