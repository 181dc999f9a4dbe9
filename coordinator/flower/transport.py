"""Sending an instruction to some sites through a Flower grid, and collecting their replies.

Each message costs the SuperLink a dozen calls, so the gate is one node that stands for all sites.
It gets one message for them all, and answers with the replies that have come. While more are
awaited, an empty message asks for them.
"""

import json
import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty

from flwr.app import Message, Metadata
from flwr.app.message import make_message
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from pydantic import ValidationError

from coordinator.flower.gate import Exchange, Gate, Replies
from coordinator.flower.node import Node
from coordinator.flower.superlink import LinkError
from coordinator.rounds.ports import UNINTELLIGIBLE, Collect
from fedmore.protocol.envelope import unwrap, wrap
from fedmore.protocol.messages import REPLY, Instruction, Reply

_TTL_SECONDS = 366 * 86400
"""An instruction is withdrawn when it is no longer wanted, so it need never lapse."""
_LINGER_SECONDS = 0.05
"""A sum's members reply at nearly one moment, and so can share a message."""


class FlowerTransport:
    """All jobs share it."""

    def __init__(self, grid: Grid, node: Node, gate: Gate) -> None:
        self._grid, self._node, self._gate = grid, node, gate
        self._delivering = threading.Lock()

    @contextmanager
    def send(self, instructions: Mapping[str, Instruction]) -> Iterator[Collect]:
        """Whatever is unanswered on leaving is withdrawn, and a late reply to it is refused."""
        if not instructions:
            yield lambda seconds: {}
            return
        first, replies, awaited = next(iter(instructions.values())), Replies(), len(instructions)
        tokens = {site: instruction.token for site, instruction in instructions.items()}
        unanswered = [self._deliver(first, [first.model_dump(mode="json"), tokens])]
        exchanges = list(_for_each_site(unanswered[0], replies))

        def collect(seconds: float) -> dict[str, Reply]:
            nonlocal awaited
            if not (batch := _those_that_come(replies, seconds, awaited)):
                return {}
            awaited -= len(batch)
            return self._answer(unanswered.pop() if unanswered else self._deliver(first), batch)

        self._gate.offer(exchanges)
        try:
            yield collect
        finally:
            self._gate.withdraw(exchanges)
        # Answering is the one way to make the SuperLink forget a message.
        for message in unanswered:
            self._answer(message, {})

    def _deliver(self, about: Instruction, content: object = None) -> Message:
        """From the ServerApp to the gate's node."""
        message = Message(
            wrap(json.dumps(content), secrets.token_hex(16)),
            self._node.id,
            about.message_type,
            ttl=_TTL_SECONDS,
            group_id=about.turn[0],
        )
        # The node is given its messages in their order, whichever job asks.
        with self._delivering:
            if not any(self._grid.push_messages([message])):
                raise LinkError("The SuperLink has refused an instruction.")
            return self._node.pull(get_all_nested_objects(message))

    def _answer(self, message: Message, replies: Mapping[str, str]) -> dict[str, Reply]:
        """From the gate's node to the ServerApp."""
        asked = message.metadata.message_id
        self._node.push(Message(wrap(json.dumps(replies), asked), reply_to=message))
        # Anyone on this machine can address the ServerApp, so only replies are looked at.
        for answer in self._grid.pull_messages([asked]):
            if answer.metadata.reply_to_message_id == asked and answer.has_content():
                return {site: _parse(text) for site, text in json.loads(unwrap(answer)).items()}
        raise LinkError("The SuperLink has lost a reply.")


def _for_each_site(message: Message, replies: Replies) -> Iterator[Exchange]:
    (instruction, tokens), sent = json.loads(unwrap(message)), message.metadata

    def own(token: str) -> Message:
        metadata = Metadata(
            run_id=sent.run_id,
            message_id=token,
            src_node_id=sent.src_node_id,
            dst_node_id=sent.dst_node_id,
            reply_to_message_id="",
            group_id=sent.group_id,
            created_at=sent.created_at,
            ttl=sent.ttl,
            message_type=sent.message_type,
        )
        return make_message(metadata, wrap(json.dumps(instruction | {"token": token}), token))

    return (Exchange(site, token, partial(own, token), replies) for site, token in tokens.items())


def _those_that_come(replies: Replies, seconds: float, most: int) -> dict[str, str]:
    batch: dict[str, str] = {}
    with suppress(Empty):
        while len(batch) < max(most, 1):
            site, text = replies.get(timeout=_LINGER_SECONDS if batch else seconds)
            batch[site] = text
    return batch


def _parse(text: str) -> Reply:
    try:
        return REPLY.validate_json(text)
    except ValidationError:
        return UNINTELLIGIBLE
