"""Flower's Fleet service behind mutual TLS.

A site is its certificate: it can pull only its own instructions and answer only those. Messages
cross the gate whole, so the calls for objects, nodes, runs and bundles are not served.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import grpc
from flwr.app import Message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2, message_pb2

from coordinator.services.access import Access
from fedmore.errors import Denial, RefusalError
from fedmore.identity import Role
from fedmore.protocol.envelope import unwrap
from fedmore.protocol.rpc.options import PULL_SECONDS

_CONFIRM_SECONDS = 2.5
"""How long a revoked site may be left waiting for work that it will not get."""

Replies = SimpleQueue[tuple[str, str]]
"""Each with its site."""


@dataclass(frozen=True)
class Exchange:
    """An instruction that is wanted from a site. One that reconnects gets it again."""

    site: str
    message_id: str
    instruction: Callable[[], Message]
    replies: Replies


class Gate:
    """All sites get their instructions in one order, so no two jobs can wait for each other."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._lock = threading.RLock()
        self._changed: dict[str, threading.Condition] = defaultdict(
            lambda: threading.Condition(self._lock)
        )
        self._exchanges: dict[str, dict[str, Exchange]] = defaultdict(dict)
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

    def offer(self, exchanges: Iterable[Exchange]) -> None:
        with self._lock:
            for exchange in exchanges:
                self._exchanges[exchange.site][exchange.message_id] = exchange
                self._changed[exchange.site].notify_all()

    def withdraw(self, exchanges: Iterable[Exchange]) -> None:
        with self._lock:
            for exchange in exchanges:
                self._exchanges[exchange.site].pop(exchange.message_id, None)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for condition in self._changed.values():
                condition.notify_all()

    def _pull(
        self, request: fleet_pb2.PullMessagesRequest, context: grpc.ServicerContext
    ) -> fleet_pb2.PullMessagesResponse:
        """The request names the instructions that the site has in hand."""
        with self._access.admit(context, Role.SITE) as caller:
            for _ in range(int(PULL_SECONDS / _CONFIRM_SECONDS)):
                with self._lock:
                    self._changed[caller.name].wait_for(
                        lambda: self._next(caller.name, request.message_ids) or self._closed,
                        _CONFIRM_SECONDS,
                    )
                self._access.confirm(caller)
                if exchange := self._next(caller.name, request.message_ids):
                    message = message_to_proto(exchange.instruction())
                    return fleet_pb2.PullMessagesResponse(messages_list=[message])
                if self._closed or not context.is_active():
                    break
            return fleet_pb2.PullMessagesResponse()

    def _push(
        self, request: fleet_pb2.PushMessagesRequest, context: grpc.ServicerContext
    ) -> fleet_pb2.PushMessagesResponse:
        """Only the content goes on, so a site sets none of the metadata, not even the time."""
        with self._access.admit(context, Role.SITE) as caller:
            for reply in request.messages_list:
                with self._lock:
                    own = self._exchanges[caller.name]
                    exchange = own.pop(reply.metadata.reply_to_message_id, None)
                if not exchange:
                    raise RefusalError(
                        Denial.UNWANTED, "No such reply is wanted from this site now."
                    )
                exchange.replies.put((caller.name, _json_in(reply)))
            return fleet_pb2.PushMessagesResponse()

    def _next(self, site: str, in_hand: Collection[str]) -> Exchange | None:
        with self._lock:
            wanted = self._exchanges[site].values()
            return next((each for each in wanted if each.message_id not in in_hand), None)


def _json_in(reply: message_pb2.Message) -> str:
    try:
        return unwrap(message_from_proto(reply))
    except (ValueError, TypeError):
        return ""
