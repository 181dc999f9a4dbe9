"""What operators call."""

import json
from collections.abc import Iterator

import grpc
from grpc import StatusCode

from coordinator import queries
from coordinator.admission import admit_evaluation, admit_job
from coordinator.parts import Parts
from coordinator.refusals import RefusalError
from coordinator.services.access import Access
from coordinator.store.jobs import JobEndedError
from fedmore.errors import FedmoreError
from fedmore.identity import Role
from fedmore.limits import CHUNK_BYTES, MAX_SETTINGS_BYTES
from fedmore.offers import FEDERATION_OFFERS
from fedmore.rpc import federation_pb2 as pb
from fedmore.rpc.federation_pb2_grpc import JobsServicer
from fedmore.settings import JobSettings
from fedmore.status import EvaluationRequest, State
from fedmore.validation import Model, validate


class JobsService(JobsServicer):
    def __init__(self, parts: Parts, access: Access) -> None:
        self._parts = parts
        self._access = access

    def Submit(self, request: pb.Document, context: grpc.ServicerContext) -> pb.JobName:
        with self._access.admit(context, Role.OPERATOR) as caller:
            settings = admit_job(
                self._parts, _read(JobSettings, request.json, "the job's settings")
            )
            job = self._parts.jobs.submit(settings, caller.name)
            self._parts.note("submitted", job=job, by=caller.name, settings=settings.model_dump())
            return pb.JobName(job=job)

    def Evaluate(self, request: pb.Document, context: grpc.ServicerContext) -> pb.JobName:
        with self._access.admit(context, Role.OPERATOR) as caller:
            evaluation = admit_evaluation(
                self._parts, _read(EvaluationRequest, request.json, "the options")
            )
            job = self._parts.jobs.submit_evaluation(evaluation, caller.name)
            self._parts.note(
                "submitted", job=job, by=caller.name, evaluation=evaluation.model_dump()
            )
            return pb.JobName(job=job)

    def Record(self, request: pb.JobName, context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        with self._access.admit(context, Role.OPERATOR):
            record = queries.job_record(self._parts, request.job)
            yield from _chunks(record.model_dump_json().encode())

    def Offers(self, request: pb.Empty, context: grpc.ServicerContext) -> Iterator[pb.Chunk]:
        with self._access.admit(context, Role.OPERATOR):
            yield from _chunks(FEDERATION_OFFERS.dump_json(queries.offers(self._parts)))

    def Report(self, request: pb.ReportRequest, context: grpc.ServicerContext) -> pb.Document:
        with self._access.admit(context, Role.OPERATOR):
            report = queries.job_report(self._parts, request.job, request.after_round)
            return pb.Document(json=report.model_dump_json())

    def List(self, request: pb.Empty, context: grpc.ServicerContext) -> pb.Document:
        with self._access.admit(context, Role.OPERATOR):
            return pb.Document(json=queries.overview(self._parts).model_dump_json())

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


def _chunks(content: bytes) -> Iterator[pb.Chunk]:
    starts = range(0, len(content), CHUNK_BYTES)
    return (pb.Chunk(data=content[start : start + CHUNK_BYTES]) for start in starts)


def _read(model: type[Model], text: str, what: str) -> Model:
    if len(text.encode()) > MAX_SETTINGS_BYTES:
        raise RefusalError(
            StatusCode.RESOURCE_EXHAUSTED,
            f"{what.capitalize()} may take {MAX_SETTINGS_BYTES:,} bytes.",
        )
    try:
        return validate(model, json.loads(text), what)
    except ValueError:
        raise FedmoreError(f"{what.capitalize()} are not JSON.") from None
