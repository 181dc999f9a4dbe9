"""What operators call."""

import json

import grpc
from grpc import StatusCode

from coordinator import reports
from coordinator.parts import Parts
from coordinator.refusals import RefusalError
from coordinator.services.access import Access
from coordinator.store.history import History
from coordinator.store.jobs import JobEndedError
from fedmore.errors import FedmoreError
from fedmore.identity import Role
from fedmore.limits import MAX_SETTINGS_BYTES
from fedmore.rpc import federation_pb2 as pb
from fedmore.rpc.federation_pb2_grpc import JobsServicer
from fedmore.settings import Aggregate, JobSettings
from fedmore.status import State
from fedmore.validation import validate


class JobsService(JobsServicer):
    def __init__(self, parts: Parts, access: Access) -> None:
        self._parts = parts
        self._access = access

    def Submit(self, request: pb.Document, context: grpc.ServicerContext) -> pb.JobName:
        with self._access.admit(context, Role.OPERATOR) as caller:
            settings = _read_settings(request.json)
            enrolled = self._parts.home.members.sites()
            if strangers := sorted(set(settings.sites) - set(enrolled)):
                raise FedmoreError(
                    f"sites: there is no enrolled site called {strangers[0]}.",
                    "See 'fedmore job list'.",
                )
            settings = settings.model_copy(update={"start_aggregate": self._start(settings)})
            job = self._parts.jobs.submit(settings, caller.name)
            self._parts.note("submitted", job=job, by=caller.name, settings=settings.model_dump())
            return pb.JobName(job=job)

    def Report(self, request: pb.ReportRequest, context: grpc.ServicerContext) -> pb.Document:
        with self._access.admit(context, Role.OPERATOR):
            report = reports.job_report(self._parts, request.job, request.after_round)
            return pb.Document(json=report.model_dump_json())

    def List(self, request: pb.Empty, context: grpc.ServicerContext) -> pb.Document:
        with self._access.admit(context, Role.OPERATOR):
            return pb.Document(json=reports.overview(self._parts).model_dump_json())

    def Cancel(self, request: pb.JobName, context: grpc.ServicerContext) -> pb.Empty:
        with self._access.admit(context, Role.OPERATOR) as caller:
            try:
                self._parts.jobs.set_state(request.job, State.CANCELLED, f"by {caller.name}")
            except JobEndedError as state:
                raise RefusalError(
                    StatusCode.FAILED_PRECONDITION, f"The job {request.job} is over: {state}."
                ) from None
            if (activity := self._parts.activity).job == request.job:
                activity.interrupted.set()
            self._parts.note("cancelled", job=request.job, by=caller.name)
            return pb.Empty()

    def _start(self, settings: JobSettings) -> Aggregate | None:
        if not settings.start_from:
            return None
        earlier = self._parts.jobs.get(settings.start_from)
        if (task := earlier.settings["task"]) != settings.task:
            raise FedmoreError(f"start_from: {earlier.name} is a job of the task {task}.")
        if not State(earlier.state).has_ended:
            raise FedmoreError(
                f"start_from: {earlier.name} has not ended.", "Wait for it, or cancel it."
            )
        row = History(self._parts.home.database, earlier.name).last()
        if not (row and row.number):
            raise FedmoreError(f"start_from: {earlier.name} finished no round, so it has no model.")
        return row.aggregate


def _read_settings(text: str) -> JobSettings:
    if len(text.encode()) > MAX_SETTINGS_BYTES:
        raise RefusalError(
            StatusCode.RESOURCE_EXHAUSTED,
            f"A job's settings may take {MAX_SETTINGS_BYTES:,} bytes.",
        )
    try:
        return validate(JobSettings, json.loads(text), "the job's settings")
    except ValueError:
        raise FedmoreError("The job's settings are not JSON.") from None
