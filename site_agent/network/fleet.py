"""Flower's Fleet calls, from the site's end. These are Flower's internals: see pyproject.toml.

A SuperNode would fetch and run the server's bundle. This calls the installed ClientApp instead.
"""

from collections.abc import Sequence

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesRequest, PushMessagesRequest
from flwr.proto.fleet_pb2_grpc import FleetStub

from fedmore.protocol.rpc.connection import CALL_SECONDS, Connection
from fedmore.protocol.rpc.options import PULL_SECONDS


def pull(connection: Connection, in_hand: Sequence[str] = ()) -> Message | None:
    """Wait for the oldest instruction that is neither answered nor `in_hand`."""
    with connection.calling() as channel:
        response = FleetStub(channel).PullMessages(
            PullMessagesRequest(message_ids=in_hand), timeout=PULL_SECONDS + CALL_SECONDS
        )
    return message_from_proto(response.messages_list[0]) if response.messages_list else None


def run(app: ClientApp, message: Message) -> Message:
    context = Context(message.metadata.run_id, message.metadata.dst_node_id, {}, RecordDict(), {})
    try:
        return app(message, context)
    except ValueError:
        return Message(Error(0, "The site does not know this instruction."), reply_to=message)


def push(connection: Connection, reply: Message) -> None:
    request = PushMessagesRequest(messages_list=[message_to_proto(reply)])
    with connection.calling() as channel:
        FleetStub(channel).PushMessages(request, timeout=CALL_SECONDS)
