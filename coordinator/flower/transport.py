"""Sending one instruction to each of some sites through a Flower grid, and collecting replies."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from queue import Empty, SimpleQueue

from flwr.app import Message
from flwr.serverapp import Grid
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from pydantic import ValidationError

from coordinator.flower.gate import BARE_REPLY, Exchange, Gate
from coordinator.flower.node import Node
from coordinator.flower.superlink import LinkError, SuperLink
from coordinator.rounds.ports import UNINTELLIGIBLE, Collect
from fedmore.protocol.envelope import unwrap, wrap
from fedmore.protocol.messages import REPLY, Instruction, Reply

_TTL_SECONDS = 366 * 86400
"""An instruction is withdrawn when it is no longer wanted, so it need never lapse."""

_BATCH = 4


class Nodes:
    """A node of the SuperLink for each site, and the gate before them. Jobs share them."""

    def __init__(self, link: SuperLink, gate: Gate) -> None:
        self.link = link
        self.gate = gate
        self._nodes: dict[str, Node] = {}

    def __getitem__(self, site: str) -> Node:
        if site not in self._nodes:
            self._nodes[site] = Node(self.link)
        return self._nodes[site]

    def close(self) -> None:
        for node in self._nodes.values():
            node.close()


class FlowerTransport:
    def __init__(self, nodes: Nodes, grid: Grid) -> None:
        self._nodes = nodes
        self._grid = grid

    @contextmanager
    def send(self, instructions: Mapping[str, Instruction]) -> Iterator[Collect]:
        """Whatever is unanswered on leaving is withdrawn, and a late reply to it is refused."""
        finished: SimpleQueue[Exchange] = SimpleQueue()
        exchanges: list[Exchange] = []
        waiting = iter(instructions.items())
        try:
            # A few at a time, so that the first sites are at work while the rest are instructed.
            while batch := dict(islice(waiting, _BATCH)):
                exchanges += self._push(batch, finished)
                self._nodes.gate.offer(exchanges)
            yield lambda seconds: self._collect(finished, seconds)
        finally:
            self._nodes.gate.offer([])
        # Answering is the one way to make the SuperLink forget an instruction. After an error
        # that is left undone, and the SuperLink is replaced.
        for exchange in exchanges:
            exchange.answer("")
        self._collect(finished, 0)

    def _push(
        self, instructions: Mapping[str, Instruction], finished: SimpleQueue[Exchange]
    ) -> list[Exchange]:
        messages = [
            Message(
                wrap(instruction.model_dump_json(), instruction.token),
                self._nodes[site].id,
                instruction.message_type,
                ttl=_TTL_SECONDS,
                group_id=instruction.job,
            )
            for site, instruction in instructions.items()
        ]
        message_ids = list(self._grid.push_messages(messages))
        if len(message_ids) != len(messages) or not all(message_ids):
            raise LinkError("The SuperLink has refused an instruction.")
        return [
            Exchange(site, self._nodes[site], message_id, get_all_nested_objects(message), finished)
            for site, message, message_id in zip(instructions, messages, message_ids, strict=True)
        ]

    def _collect(self, finished: SimpleQueue[Exchange], seconds: float) -> dict[str, Reply]:
        try:
            exchanges = [finished.get(timeout=seconds)]
        except Empty:
            self._nodes.link.require_running()
            return {}
        exchanges += [finished.get() for _ in range(finished.qsize())]
        for exchange in exchanges:
            if exchange.failure:
                raise exchange.failure
        sites = {exchange.message_id: exchange.site for exchange in exchanges}
        messages = list(self._grid.pull_messages(list(sites)))
        # Anyone on this machine can address the ServerApp, so only replies are looked at.
        replies = {
            sites[message.metadata.reply_to_message_id]: _parse(message)
            for message in messages
            if message.metadata.reply_to_message_id in sites
            and (message.has_content() or message.error.code == BARE_REPLY)
        }
        if len(replies) != len(sites):
            raise LinkError("The SuperLink has lost a reply.")
        return replies


def _parse(message: Message) -> Reply:
    try:
        json = unwrap(message) if message.has_content() else message.error.reason
        return REPLY.validate_json(json or "")
    except ValidationError:
        return UNINTELLIGIBLE
