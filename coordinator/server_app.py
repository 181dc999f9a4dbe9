"""The Flower ServerApp that runs one item of the queue."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from coordinator.evaluation import evaluate_on_request
from coordinator.flower.courier import Courier
from coordinator.parts import Parts
from coordinator.rounds import Rounds
from coordinator.team import Team
from fedmore.status import Evaluation


def build_server_app(parts: Parts, courier: Courier, job: str) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        team = Team(parts, courier, grid, parts.activity)
        if request := parts.jobs.get(job).evaluation:
            evaluate_on_request(parts, team, job, Evaluation.model_validate(request))
        else:
            Rounds(parts, team, job).run()

    return app
