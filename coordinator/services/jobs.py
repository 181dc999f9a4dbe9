"""What operators call."""

import json
from collections.abc import Iterator

import grpc

from coordinator.home import CoordinatorHome
from coordinator.jobs.admission import admit_evaluation, admit_job
from coordinator.jobs.status import Status
from coordinator.journal import Journal
from coordinator.services.access import Access
from fedmore.errors import Denial, FedmoreError, RefusalError
from fedmore.identity import Role
from fedmore.protocol.limits import CHUNK_BYTES, MAX_SETTINGS_BYTES
from fedmore.protocol.offers import FEDERATION_OFFERS
from fedmore.protocol.rpc import federation_pb2 as pb
from fedmore.protocol.rpc.federation_pb2_grpc import JobsServicer
from fedmore.protocol.settings import JobSettings
from fedmore.protocol.status import EvaluationRequest, Listing, State
from fedmore.validation import Model, validate


class JobsService(JobsServicer):
    def __init__(
        self, access: Access, home: CoordinatorHome, status: Status, journal: Journal
    ) -> None:
        self._access = access
        self._home = home
        self._status = status
        self._journal = journal

    def Submit(self, request: pb.Document, context: grpc.ServicerContext) -> pb.JobName:
        with self._access.admit(context, Role.OPERATOR) as caller:
            settings = admit_job(self._home, _read(JobSettings, request.json, "the job's settings"))
            job = self._home.jobs.submit(settings, caller.name)
            self._journal.note("submitted", job=job, by=caller.name, settings=settings.model_dump())
            return pb.JobName(job=job)

    def Evaluate(self, request: pb.Document, context: grpc.ServicerContext) -> pb.JobName:
        with self._access.admit(context, Role.OPERATOR) as caller:
            evaluation = admit_evaluation(
                self._home, _read(EvaluationRequest, request.json, "the options")
            )
            job = self._home.jobs.submit_evaluation(evaluation, caller.name)
            self._journal.note(
                "submitted", job=job, by=caller.name, evaluation=evaluation.model_dump()
            )
            return pb.JobName(job=job)

    def Record(self, request: pb.JobName, context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        with self._access.admit(context, Role.OPERATOR):
            record = self._status.record(request.job)
            yield from _chunks(record.model_dump_json().encode())

    def Offers(self, request: pb.Empty, context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        with self._access.admit(context, Role.OPERATOR):
            yield from _chunks(FEDERATION_OFFERS.dump_json(self._status.offers()))

    def Report(
        self, request: pb.ReportRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.Chunk]:
        with self._access.admit(context, Role.OPERATOR):
            report = self._status.report(request.job, request.after_round)
            yield from _chunks(report.model_dump_json().encode())

    def List(self, request: pb.Document, context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        with self._access.admit(context, Role.OPERATOR):
            overview = self._status.overview(_read(Listing, request.json, "the options"))
            yield from _chunks(overview.model_dump_json().encode())

    def Cancel(self, request: pb.JobName, context: grpc.ServicerContext) -> pb.Empty:
        return self._stop(request.job, State.CANCELLED, context)

    def Pause(self, request: pb.JobName, context: grpc.ServicerContext) -> pb.Empty:
        return self._stop(request.job, State.PAUSED, context)

    def Resume(self, request: pb.JobName, context: grpc.ServicerContext) -> pb.Empty:
        with self._access.admit(context, Role.OPERATOR) as caller:
            self._home.jobs.resume(request.job)
            self._journal.note("resumed", job=request.job, by=caller.name)
            return pb.Empty()

    def Extend(self, request: pb.Extension, context: grpc.ServicerContext) -> pb.Empty:
        with self._access.admit(context, Role.OPERATOR) as caller:
            if not request.rounds:
                raise FedmoreError("A job is extended by one round or more.")
            self._home.jobs.extend(request.job, request.rounds)
            self._journal.note("extended", job=request.job, by=caller.name, rounds=request.rounds)
            return pb.Empty()

    def _stop(self, job: str, state: State, context: grpc.ServicerContext) -> pb.Empty:
        with self._access.admit(context, Role.OPERATOR) as caller:
            self._home.jobs.stop(job, state, caller.name)
            if activity := self._status.activities.get(job):
                activity.interrupted.set()
            self._journal.note(state, job=job, by=caller.name)
            return pb.Empty()


def _chunks(content: bytes) -> Iterator[pb.Chunk]:
    starts = range(0, len(content), CHUNK_BYTES)
    return (pb.Chunk(data=content[start : start + CHUNK_BYTES]) for start in starts)


def _read(model: type[Model], text: str, what: str) -> Model:
    if len(text.encode()) > MAX_SETTINGS_BYTES:
        raise RefusalError(
            Denial.LIMIT,
            f"{what.capitalize()} may take {MAX_SETTINGS_BYTES:,} bytes.",
        )
    try:
        return validate(model, json.loads(text), what)
    except ValueError:
        raise FedmoreError(f"{what.capitalize()} are not JSON.") from None
