"""Flower's Fleet service behind mutual TLS, forwarded to the SuperLink.

A site is its certificate: it can pull only its own instruction and answer only that. Messages
cross the gate whole, so the calls for objects, nodes, runs and bundles are not served.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

import grpc
from flwr.app import Error, Message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2, message_pb2
from flwr.supercore.inflatable.inflatable_object import InflatableObject

from coordinator.flower.node import Node
from coordinator.flower.superlink import LINK_ERRORS
from coordinator.services.access import Access
from fedmore.errors import Denial, RefusalError
from fedmore.identity import Role
from fedmore.protocol.envelope import unwrap, wrap
from fedmore.protocol.messages import Uploaded
from fedmore.protocol.rpc.options import PULL_SECONDS

_CONFIRM_SECONDS = 2.5
"""How long a revoked site may be left waiting for work that it will not get."""
BARE_REPLY = 0
"""The code of an error that only carries a reply. The SuperLink's own have others."""
_BARE = {"", Uploaded().model_dump_json()}


@dataclass
class Exchange:
    """An instruction that the SuperLink holds for a site, until its reply is there too."""

    site: str
    node: Node
    message_id: str
    objects: Mapping[str, InflatableObject]
    """The parts of the instruction as it was pushed."""
    finished: "SimpleQueue[Exchange]"
    """Told when the reply is whole in the SuperLink, or when `failure` is set."""
    failure: Exception | None = None
    answered: bool = False
    _instruction: Message | None = None
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def instruction(self) -> Message:
        """The SuperLink delivers once. This copy lets a site that reconnects have it again."""
        with self._lock:
            self._instruction = self._instruction or self.node.pull(self.objects)
            return self._instruction

    def answer(self, json: str) -> None:
        """The reply is made anew here, so a site sets none of its metadata, not even the time."""
        with self._lock:
            if not self.answered:
                # Content costs the SuperLink two more calls, and Flower's only message without any
                # is an error. So a reply with nothing to say travels as one.
                body = Error(BARE_REPLY, json) if json in _BARE else wrap(json, self.message_id)
                self.node.push(Message(body, reply_to=self.instruction()))
                self.answered = True
                self.finished.put(self)

    def fail(self, error: Exception) -> RefusalError:
        self.failure = error
        self.finished.put(self)
        return RefusalError(Denial.RESTARTING, "The SuperLink is restarting.")


class Gate:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._changed = threading.Condition()
        self._exchanges: dict[str, Exchange] = {}
        self._closed = False

    def handler(self) -> grpc.GenericRpcHandler:
        calls: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "PullMessages": grpc.unary_unary_rpc_method_handler(
                self._pull,
                fleet_pb2.PullMessagesRequest.FromString,
                fleet_pb2.PullMessagesResponse.SerializeToString,
            ),
            "PushMessages": grpc.unary_unary_rpc_method_handler(
                self._push,
                fleet_pb2.PushMessagesRequest.FromString,
                fleet_pb2.PushMessagesResponse.SerializeToString,
            ),
        }
        return grpc.method_handlers_generic_handler("flwr.proto.Fleet", calls)

    def offer(self, exchanges: list[Exchange]) -> None:
        """Replace what is wanted from the sites."""
        with self._changed:
            self._exchanges = {exchange.site: exchange for exchange in exchanges}
            self._changed.notify_all()

    def close(self) -> None:
        self._closed = True
        self.offer([])

    def _pull(
        self, request: fleet_pb2.PullMessagesRequest, context: grpc.ServicerContext
    ) -> fleet_pb2.PullMessagesResponse:
        with self._access.admit(context, Role.SITE) as caller:
            for _ in range(int(PULL_SECONDS / _CONFIRM_SECONDS)):
                with self._changed:
                    woken = self._changed.wait_for(
                        lambda: self._unanswered(caller.name) or self._closed, _CONFIRM_SECONDS
                    )
                self._access.confirm(caller)
                if woken or not context.is_active():
                    break
            if not (exchange := self._unanswered(caller.name)):
                return fleet_pb2.PullMessagesResponse()
            _require_own_node(request.node.node_id or exchange.node.id, exchange)
            try:
                message = message_to_proto(exchange.instruction())
            except LINK_ERRORS as error:
                raise exchange.fail(error) from None
            return fleet_pb2.PullMessagesResponse(messages_list=[message])

    def _push(
        self, request: fleet_pb2.PushMessagesRequest, context: grpc.ServicerContext
    ) -> fleet_pb2.PushMessagesResponse:
        with self._access.admit(context, Role.SITE) as caller:
            exchange = self._exchanges.get(caller.name)
            for reply in request.messages_list:
                if not exchange or reply.metadata.reply_to_message_id != exchange.message_id:
                    raise RefusalError(
                        Denial.UNWANTED, "No such reply is wanted from this site now."
                    )
                _require_own_node(reply.metadata.src_node_id, exchange)
                try:
                    exchange.answer(_json_in(reply))
                except LINK_ERRORS as error:
                    raise exchange.fail(error) from None
            return fleet_pb2.PushMessagesResponse()

    def _unanswered(self, site: str) -> Exchange | None:
        exchange = self._exchanges.get(site)
        return exchange if exchange and not (exchange.answered or exchange.failure) else None


def _require_own_node(node_id: int, exchange: Exchange) -> None:
    if node_id != exchange.node.id:
        raise RefusalError(Denial.NOT_ALLOWED, "That node is not this site's.")


def _json_in(reply: message_pb2.Message) -> str:
    try:
        return unwrap(message_from_proto(reply))
    except (ValueError, TypeError):
        return ""
