"""Sealed data to and from the coordinator, in chunks."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from fedmore.errors import DamagedError, Denial, RefusalError
from fedmore.protocol.rpc import federation_pb2 as pb
from fedmore.protocol.rpc.connection import CALL_SECONDS, Connection, UnreachableError
from fedmore.protocol.rpc.federation_pb2_grpc import SitesStub
from fedmore.protocol.sealed import Sealed, largest_size
from fedmore.protocol.status import JobBrief

Result = TypeVar("Result")

_RETRY_PAUSES = (0.25, 1.0, 2.0)
_SLOWEST_BYTES_PER_SECOND = 10_000


def upload(connection: Connection, ticket: str, sealed: Sealed) -> None:
    def parts() -> Iterator[pb.UploadPart]:
        yield pb.UploadPart(ticket=ticket, size=sealed.header.file_size)
        yield from (pb.UploadPart(data=chunk) for chunk in sealed.chunks())

    _retry(connection, lambda stub: stub.Upload(parts(), timeout=_patience(sealed.words.nbytes)))


def download(connection: Connection, job: str, identity: str, word_count: int) -> Sealed:
    name = pb.AggregateName(job=job, identity=identity)
    limit = largest_size(word_count)

    def receive(stub: SitesStub) -> Sealed:
        received = bytearray()
        for chunk in stub.Download(name, timeout=_patience(limit)):
            received += chunk.data
            if len(received) > limit:
                raise DamagedError("it is larger than this model's can be")
        return Sealed.from_bytes(received)

    try:
        return _retry(connection, receive)
    except RefusalError as error:
        if error.cause == Denial.LOST:
            raise DamagedError("the coordinator has lost it") from None
        raise


def job_brief(connection: Connection, job: str) -> JobBrief:
    with connection.calling() as channel:
        document = SitesStub(channel).Brief(pb.JobName(job=job), timeout=CALL_SECONDS)
    return JobBrief.model_validate_json(document.json)


def _patience(size: int) -> float:
    return CALL_SECONDS + size / _SLOWEST_BYTES_PER_SECOND


def _retry(connection: Connection, call: Callable[[SitesStub], Result]) -> Result:
    pauses = iter(_RETRY_PAUSES)
    while True:
        try:
            with connection.calling() as channel:
                return call(SitesStub(channel))
        except UnreachableError:
            if (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)
