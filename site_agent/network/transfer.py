"""Sealed data to and from the coordinator, in pieces, going on from wherever a link broke.

A piece takes a few seconds. With more than that on its way, a slow link that buffers would hold up
gRPC's pings for so long that the connection is given up.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from fedmore.errors import DamagedError, Denial, RefusalError
from fedmore.protocol.groups import Application, Standing
from fedmore.protocol.limits import CHUNK_BYTES
from fedmore.protocol.rpc import federation_pb2 as pb
from fedmore.protocol.rpc.connection import CALL_SECONDS, Connection, UnreachableError
from fedmore.protocol.rpc.federation_pb2_grpc import SitesStub
from fedmore.protocol.rpc.options import PULL_SECONDS
from fedmore.protocol.sealed import Sealed, largest_size
from fedmore.protocol.status import JobBrief

Result = TypeVar("Result")

_SECONDS_A_PIECE = 3.0
_SMALLEST_PIECE, _LARGEST_PIECE = 2**15, 2**25
_SLOWEST_BYTES_PER_SECOND = 5_000
_SECONDS_TO_BEGIN, _SECONDS_TO_GO_ON = 3.0, 600.0
_PAUSE_SECONDS = 0.25


@dataclass
class _Pace:
    """Of one direction. It is kept from one transfer to the next."""

    piece: int = 2**18

    def call(self, connection: Connection, move: Callable[[SitesStub, int, float], int]) -> int:
        """`move` takes the size of a piece and its time limit, and gives the bytes moved."""
        began, piece = time.monotonic(), self.piece
        self.piece = max(piece // 4, _SMALLEST_PIECE)
        with connection.calling() as channel:
            moved = move(
                SitesStub(channel), piece, CALL_SECONDS + piece / _SLOWEST_BYTES_PER_SECOND
            )
        # A short last piece says little of the link, unless even that was slow.
        seconds = time.monotonic() - began
        fitting = min(int(moved * _SECONDS_A_PIECE / seconds), 8 * moved, _LARGEST_PIECE)
        self.piece = max(fitting, _SMALLEST_PIECE if seconds > _SECONDS_A_PIECE else piece)
        return moved


class Link:
    def __init__(self, connection: Connection) -> None:
        self.site = connection.credential.name
        self._connection = connection
        self._up, self._down = _Pace(), _Pace()

    def upload(self, name: str, sealed: Sealed, *, with_receipt: bool) -> None:
        words, edition, offset = sealed.words.data.cast("B"), secrets.token_hex(8), 0
        receipt, is_in_doubt = sealed.receipts[0] if with_receipt else b"", False

        def parts(start: int, end: int) -> Iterator[pb.UploadPart]:
            yield pb.UploadPart(
                name=name, edition=edition, size=len(words), offset=start, receipt=receipt
            )
            for at in range(start, end, CHUNK_BYTES):
                yield pb.UploadPart(data=bytes(words[at : min(at + CHUNK_BYTES, end)]))

        def send(stub: SitesStub, piece: int, seconds: float) -> int:
            nonlocal offset, is_in_doubt
            # After a break, an empty piece asks how much has arrived.
            start, end = offset, offset if is_in_doubt else min(offset + piece, len(words))
            is_in_doubt = True
            offset, is_in_doubt = stub.Upload(parts(start, end), timeout=seconds).size, False
            return end - start

        while True:
            _retry(lambda: self._up.call(self._connection, send), lambda: _SECONDS_TO_GO_ON)
            if offset >= len(words):
                return

    def download(self, job: str, identity: str, word_count: int) -> Sealed:
        received, limit, has_ended = bytearray(), largest_size(word_count), False

        def receive(stub: SitesStub, piece: int, seconds: float) -> int:
            nonlocal has_ended
            start = len(received)
            name = pb.AggregatePiece(job=job, identity=identity, offset=start, size=piece)
            for chunk in stub.Download(name, timeout=seconds):
                received.extend(chunk.data)
                if len(received) > limit:
                    raise DamagedError("it is larger than this model's can be")
            has_ended = len(received) < start + piece
            return len(received) - start

        def patience() -> float:
            return _SECONDS_TO_GO_ON if received else _SECONDS_TO_BEGIN

        try:
            while not has_ended:
                _retry(lambda: self._down.call(self._connection, receive), patience)
        except RefusalError as error:
            if error.cause == Denial.LOST:
                raise DamagedError("the coordinator has lost it") from None
            raise
        return Sealed.from_bytes(received)

    def apply(self, application: Application) -> Standing:
        """A receipt is sent once. After a break it first asks, as the group may have closed."""
        document = pb.Document(json=application.model_dump_json())

        def call() -> Standing:
            nonlocal document
            request = document
            document = pb.Document(json=application.model_dump_json(exclude={"receipt", "known"}))
            with self._connection.calling() as channel:
                answer = SitesStub(channel).Apply(request, timeout=PULL_SECONDS + CALL_SECONDS)
            return Standing.model_validate_json(answer.json)

        return _retry(call, lambda: _SECONDS_TO_GO_ON)

    def job_brief(self, job: str) -> JobBrief:
        with self._connection.calling() as channel:
            document = SitesStub(channel).Brief(pb.JobName(job=job), timeout=CALL_SECONDS)
        return JobBrief.model_validate_json(document.json)


def _retry(call: Callable[[], Result], patience: Callable[[], float]) -> Result:
    failed_at = None
    while True:
        try:
            return call()
        except UnreachableError:
            failed_at = failed_at or time.monotonic()
            if time.monotonic() > failed_at + patience():
                raise
            time.sleep(_PAUSE_SECONDS)
