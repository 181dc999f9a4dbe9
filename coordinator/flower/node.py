"""The Flower node that the coordinator keeps on its sites' behalf."""

import time
from collections.abc import Mapping

from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MAX_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2, heartbeat_pb2, message_pb2, node_pb2
from flwr.supercore.inflatable.inflatable_object import (
    InflatableObject,
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
)
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.primitives.asymmetric import generate_key_pairs, public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from coordinator.flower.superlink import LinkError, SuperLink


class Node:
    def __init__(self, link: SuperLink) -> None:
        self._pushed = link.pushed
        private_key, public_key = generate_key_pairs()
        signer = NodeAuthHttpInterceptor(private_key, public_key)
        self._client = FleetHttpClient(link.url, interceptors=[signer], verify=False)
        request = fleet_pb2.RegisterNodeFleetRequest(public_key=public_key_to_bytes(public_key))
        self.id = self._client.RegisterNode(request).node_id
        self._node = node_pb2.Node(node_id=self.id)
        self._beat()

    def pull(self, at_hand: Mapping[str, InflatableObject]) -> Message:
        """Take the instruction that the SuperLink holds for this node, whole.

        An object's id is its hash, so those `at_hand` need not be fetched, at one call each.
        """
        response = self._client.PullMessages(fleet_pb2.PullMessagesRequest(node=self._node))
        if not response.messages_list:
            raise LinkError("The SuperLink has lost an instruction.")
        run_id, tree = response.messages_list[0].metadata.run_id, response.message_object_trees[0]
        contents = {
            name: at_hand[name].deflate() if name in at_hand else self._fetch(run_id, name)
            for name in (part.object_id for part in iterate_object_tree(tree))
        }
        self._client.ConfirmMessageReceived(
            message_pb2.ConfirmMessageReceivedRequest(
                node=self._node, run_id=run_id, message_object_id=tree.object_id
            )
        )
        message = inflate_object_from_contents(tree.object_id, contents)
        if not isinstance(message, Message):
            raise LinkError("The SuperLink has sent something that is not a message.")
        vars(message.metadata)["_message_id"] = tree.object_id
        return message

    def push(self, reply: Message) -> None:
        # The SuperLink looks at a node's pulse only when its reply is collected.
        if time.monotonic() > self._last_beat + HEARTBEAT_MAX_INTERVAL / 2:
            self._beat()
        vars(reply.metadata)["_message_id"] = reply.object_id
        response = self._client.PushMessages(
            fleet_pb2.PushMessagesRequest(
                node=self._node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[get_object_tree(reply)],
            )
        )
        if not response.objects_to_push:
            raise LinkError("The SuperLink has discarded a reply.")
        objects = get_all_nested_objects(reply)
        for object_id in response.objects_to_push:
            self._pushed[object_id] = objects[object_id].deflate()
            self._client.PushObject(
                message_pb2.PushObjectRequest(
                    node=self._node,
                    run_id=reply.metadata.run_id,
                    session_id=response.session_id,
                    object_id=object_id,
                    object_content=self._pushed[object_id],
                )
            )

    def close(self) -> None:
        self._client.close()

    def _fetch(self, run_id: int, object_id: str) -> bytes:
        request = message_pb2.PullObjectRequest(node=self._node, run_id=run_id, object_id=object_id)
        return self._client.PullObject(request).object_content

    def _beat(self) -> None:
        self._client.SendNodeHeartbeat(
            heartbeat_pb2.SendNodeHeartbeatRequest(
                node=self._node, heartbeat_interval=HEARTBEAT_MAX_INTERVAL
            )
        )
        self._last_beat = time.monotonic()
