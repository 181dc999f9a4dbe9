"""The real command, which also keeps every request that it gets, wanted or not."""

import pickle
import secrets
import sys
from pathlib import Path

import grpc

from fedmore.cli.main import main as run_command
from fedmore.system.files import write_atomically


def requests_in(folder):
    """For each call: its name, its caller, and what was sent."""
    return [pickle.loads(path.read_bytes()) for path in (folder / "requests").glob("*.call")]


class Recorder(grpc.ServerInterceptor):
    def __init__(self, folder):
        self._folder = folder

    def intercept_service(self, continuation, details):
        handler, name = continuation(details), details.method.rpartition("/")[2]

        def record(messages, context):
            (caller,) = context.auth_context()["x509_common_name"]
            call = name, caller.decode(), [message.SerializeToString() for message in messages]
            write_atomically(self._folder / f"{secrets.token_hex(8)}.call", pickle.dumps(call))

        def unary(request, context):
            record([request], context)
            return handler.unary_unary(request, context)

        def stream(requests, context):
            record(messages := list(requests), context)
            return handler.stream_unary(iter(messages), context)

        # The other kinds are the heartbeat and requests for downloads.
        if handler.unary_unary:
            return handler._replace(unary_unary=unary)
        return handler._replace(stream_unary=stream) if handler.stream_unary else handler


def main():
    (folder := Path(sys.argv[-1].removeprefix("--dir="), "requests")).mkdir()
    server = grpc.server
    grpc.server = lambda *given, **more: server(*given, **more, interceptors=[Recorder(folder)])
    run_command()
