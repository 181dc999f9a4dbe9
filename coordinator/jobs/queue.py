"""Running the queued jobs one at a time, and replacing the SuperLink when it fails."""

import threading
from contextlib import ExitStack, closing, suppress
from functools import partial

from coordinator.flower.gate import Gate
from coordinator.flower.server_app import run_as_server_app
from coordinator.flower.superlink import LINK_ERRORS, SuperLink
from coordinator.flower.transport import Nodes
from coordinator.jobs.workflows import Workflows
from coordinator.rounds.ports import Activity, JobFailedError, JobInterruptedError
from coordinator.store.aggregates import discard_local_models
from coordinator.store.jobs import JobEndedError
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

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._run_jobs()
            except LINK_ERRORS as error:
                self._workflows.metrics.superlink_restarts.inc()
                self._pause("the SuperLink is restarting", error, _RESTART_SECONDS)
            except OSError as error:
                cause = "is full" if is_disk_full(error) else f"fails ({error.strerror})"
                self._pause(f"the coordinator's disk {cause}", error, _DISK_SECONDS)

    def stop(self) -> None:
        self._stopping.set()
        for activity in list(self._activities.values()):
            activity.interrupted.set()

    def _pause(self, problem: str, error: Exception, seconds: float) -> None:
        self.problem = problem
        self._journal.log.warning("paused", problem=problem, detail=str(error))
        for activity in self._activities.values():
            activity.report(State.WAITING, problem)
        self._stopping.wait(seconds)

    def _run_jobs(self) -> None:
        with ExitStack() as stack:
            link = SuperLink(self._home.folder / "flower")
            stack.callback(link.stop)
            link.wait_until_ready()
            nodes = stack.enter_context(closing(Nodes(link, self._gate)))
            self.problem = None
            while not self._stopping.wait(_IDLE_SECONDS):
                link.require_running()
                job = self._home.jobs.head()
                discard_local_models(self._home.folder, but_for=job.name if job else "")
                self._workflows.sums.discard(but_for=job.name if job else "")
                if job:
                    with suppress(JobEndedError, JobInterruptedError):
                        self._run_job(job.name, link, nodes)

    def _run_job(self, job: str, link: SuperLink, nodes: Nodes) -> None:
        # Not when a job ends, or a status that was read just before would find no activity.
        self._activities.clear()
        activity = self._activities[job] = Activity()
        # Only now can an interruption reach the job, so look for one that came before.
        self._home.jobs.set_state(job, State.RUNNING)
        if self._stopping.is_set():
            return
        self._journal.note("job_running", job=job)
        try:
            run_as_server_app(link, nodes, partial(self._workflows.run, job, activity))
        except JobFailedError as error:
            self._fail(job, str(error))
        except (*LINK_ERRORS, OSError, JobEndedError, JobInterruptedError):
            raise
        except Exception:
            self._journal.log.exception("crashed", job=job)
            self._fail(job, "The coordinator met an unexpected error. Its log has the details.")
        else:
            self._journal.note("job_finished", job=job)

    def _fail(self, job: str, reason: str) -> None:
        self._home.jobs.set_state(job, State.FAILED, reason)
        self._journal.note("job_failed", job=job, reason=reason)
