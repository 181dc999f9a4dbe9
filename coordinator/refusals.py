"""Errors that a caller is told of, each with its gRPC status."""

from grpc import StatusCode

from fedmore.errors import FedmoreError


class RefusalError(FedmoreError):
    def __init__(self, code: StatusCode, problem: str, hint: str = "") -> None:
        super().__init__(problem, hint)
        self.code = code
