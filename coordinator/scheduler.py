"""Running the queued jobs one at a time, and replacing the SuperLink when it fails."""

import threading
from contextlib import ExitStack, closing, suppress

from coordinator.activity import Activity
from coordinator.aggregates import discard_local_models
from coordinator.flower.courier import Courier
from coordinator.flower.gate import Gate
from coordinator.flower.run import hosted_run
from coordinator.flower.superlink import LINK_ERRORS, SuperLink
from coordinator.parts import Parts
from coordinator.server_app import build_server_app
from coordinator.store.jobs import JobEndedError
from coordinator.team import JobFailedError
from fedmore.files import is_disk_full
from fedmore.status import State

_IDLE_SECONDS = 0.1
_RESTART_SECONDS = 0.5
_DISK_SECONDS = 3.0


class Scheduler:
    def __init__(self, parts: Parts, gate: Gate) -> None:
        self.problem: str | None = "starting"
        """What keeps jobs from running, if anything."""
        self._parts = parts
        self._gate = gate
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._run_jobs()
            except LINK_ERRORS as error:
                self._parts.metrics.superlink_restarts.inc()
                self._pause("the SuperLink is restarting", error, _RESTART_SECONDS)
            except OSError as error:
                cause = "is full" if is_disk_full(error) else f"fails ({error.strerror})"
                self._pause(f"the coordinator's disk {cause}", error, _DISK_SECONDS)

    def stop(self) -> None:
        self._stopping.set()
        self._parts.activity.interrupted.set()

    def _pause(self, problem: str, error: Exception, seconds: float) -> None:
        self.problem = problem
        self._parts.log.warning("paused", problem=problem, detail=str(error))
        self._parts.activity.report(State.WAITING, problem)
        self._stopping.wait(seconds)

    def _run_jobs(self) -> None:
        with ExitStack() as stack:
            link = SuperLink(self._parts.home.folder / "flower")
            stack.callback(link.stop)
            link.wait_until_ready()
            courier = stack.enter_context(closing(Courier(link, self._gate)))
            self.problem = None
            while not self._stopping.wait(_IDLE_SECONDS):
                link.require_running()
                job = self._parts.jobs.head()
                discard_local_models(self._parts.home.folder, but_for=job.name if job else "")
                if job:
                    with suppress(JobEndedError):
                        self._run_job(job.name, link, courier)

    def _run_job(self, job: str, link: SuperLink, courier: Courier) -> None:
        parts = self._parts
        parts.activity = Activity(job)
        # Only now can an interruption reach the job, so look for one that came before.
        parts.jobs.set_state(job, State.RUNNING)
        if self._stopping.is_set():
            return
        parts.note("job_running", job=job)
        try:
            with hosted_run(link) as (grid, context):
                build_server_app(parts, courier, job)(grid, context)
        except JobFailedError as error:
            self._fail(job, str(error))
        except (*LINK_ERRORS, OSError, JobEndedError):
            raise
        except Exception:
            parts.log.exception("crashed", job=job)
            self._fail(job, "The coordinator met an unexpected error. Its log has the details.")
        else:
            parts.note("job_finished", job=job)

    def _fail(self, job: str, reason: str) -> None:
        self._parts.jobs.set_state(job, State.FAILED, reason)
        self._parts.note("job_failed", job=job, reason=reason)
