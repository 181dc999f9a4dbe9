"""The Flower ServerApp in which all jobs run."""

from collections.abc import Callable
from contextlib import closing

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from coordinator.flower.gate import Gate
from coordinator.flower.node import Node
from coordinator.flower.run import hosted_run
from coordinator.flower.superlink import SuperLink
from coordinator.flower.transport import FlowerTransport
from coordinator.rounds.ports import Transport


def run_as_server_app(link: SuperLink, gate: Gate, work: Callable[[Transport], None]) -> None:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        with closing(Node(link)) as node:
            work(FlowerTransport(grid, node, gate))

    with hosted_run(link) as (grid, context):
        app(grid, context)
