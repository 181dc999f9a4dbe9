"""Running each job on a thread of its own, and replacing the SuperLink when it fails."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from coordinator.flower.gate import Gate
from coordinator.flower.server_app import run_as_server_app
from coordinator.flower.superlink import LINK_ERRORS, SuperLink
from coordinator.jobs.workflows import Workflows
from coordinator.rounds.ports import Activity, JobFailedError, JobInterruptedError, Transport
from coordinator.store.aggregates import discard_local_models
from coordinator.store.jobs import JobStoppedError
from fedmore.protocol.limits import MAX_QUEUED_JOBS
from fedmore.protocol.status import State
from fedmore.system.files import is_disk_full

_IDLE_SECONDS = 0.1
_RESTART_SECONDS = 0.5
_DISK_SECONDS = 3.0


class Scheduler:
    def __init__(self, workflows: Workflows, activities: dict[str, Activity], gate: Gate) -> None:
        self.problem: str | None = "starting"
        """What keeps jobs from running, if anything."""
        self._workflows = workflows
        self._home, self._journal = workflows.home, workflows.journal
        self._activities = activities
        self._gate = gate
        self._stopping = threading.Event()
        self._running: dict[str, Future[None]] = {}

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._run_on_a_new_link()
            except LINK_ERRORS as error:
                self._workflows.metrics.superlink_restarts.inc()
                self._pause("the SuperLink is restarting", error, _RESTART_SECONDS)
            except OSError as error:
                cause = "is full" if is_disk_full(error) else f"fails ({error.strerror})"
                self._pause(f"the coordinator's disk {cause}", error, _DISK_SECONDS)

    def stop(self) -> None:
        self._stopping.set()

    def _pause(self, problem: str, error: Exception, seconds: float) -> None:
        self.problem = problem
        self._journal.log.warning("paused", problem=problem, detail=str(error))
        for activity in self._activities.values():
            activity.report(State.WAITING, problem)
        self._stopping.wait(seconds)

    def _run_on_a_new_link(self) -> None:
        link = SuperLink(self._home.folder / "flower")
        try:
            link.wait_until_ready()
            run_as_server_app(link, self._gate, partial(self._run_jobs, link))
        finally:
            link.stop()

    def _run_jobs(self, link: SuperLink, transport: Transport) -> None:
        self.problem, self._running = None, {}
        with ThreadPoolExecutor(2 * MAX_QUEUED_JOBS) as threads:
            try:
                while not self._stopping.wait(_IDLE_SECONDS):
                    link.require_running()
                    for job in [job for job, work in self._running.items() if work.done()]:
                        self._running.pop(job).result()
                    states = self._home.jobs.open()
                    self._tidy_up([*states, *self._running])
                    for job in self._due(states):
                        self._running[job] = threads.submit(self._run_job, job, transport)
            finally:
                for activity in self._activities.values():
                    activity.interrupted.set()

    def _tidy_up(self, jobs: Sequence[str]) -> None:
        discard_local_models(self._home.folder, but_for=jobs)
        self._workflows.sums.keep_only(jobs)

    def _due(self, states: dict[str, State]) -> list[str]:
        """The jobs to start. One that waits or is paused leaves its place to a later one."""
        due, under_way, most = [], list[str](), self._home.settings.jobs_at_once
        for job in (job for job, state in states.items() if state != State.PAUSED):
            if job not in self._running:
                if len(under_way) >= most:
                    continue
                due.append(job)
                self._activities[job] = Activity()
            activity = self._activities[job]
            activity.ahead = under_way[:most] if len(under_way) >= most else []
            activity.beside = [other for other in states if other != job]
            under_way += [job] * activity.is_under_way
        # Not when a job ends, or a status that was read just before would find no activity.
        for job in self._activities.keys() - {*states, *self._running} if due else ():
            del self._activities[job]
        return due

    def _run_job(self, job: str, transport: Transport) -> None:
        with suppress(JobStoppedError, JobInterruptedError):
            # Only now can an interruption reach the job, so this looks for one that came before.
            self._home.jobs.set_state(job, State.RUNNING)
            self._journal.note("job_running", job=job)
            try:
                self._workflows.run(job, self._activities[job], transport)
            except JobFailedError as error:
                self._fail(job, str(error))
            except (*LINK_ERRORS, OSError, JobStoppedError, JobInterruptedError):
                raise
            except Exception:
                self._journal.log.exception("crashed", job=job)
                self._fail(job, "The coordinator met an unexpected error. Its log has the details.")
            else:
                self._journal.note("job_finished", job=job)

    def _fail(self, job: str, reason: str) -> None:
        self._home.jobs.set_state(job, State.FAILED, reason)
        self._journal.note("job_failed", job=job, reason=reason)
