"""The Flower ServerApp that runs one job's workflow."""

from collections.abc import Callable

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from coordinator.flower.run import hosted_run
from coordinator.flower.superlink import SuperLink
from coordinator.flower.transport import FlowerTransport, Nodes
from coordinator.rounds.ports import Transport


def run_as_server_app(link: SuperLink, nodes: Nodes, work: Callable[[Transport], None]) -> None:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        work(FlowerTransport(nodes, grid))

    with hosted_run(link) as (grid, context):
        app(grid, context)
