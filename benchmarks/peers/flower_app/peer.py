"""A stock Flower app whose sites send stored weights. It imports no PyTorch, which favours it."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.client import Client, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import NDArrays, ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg as WorkflowFedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

SITES = 3


def stored(context: Context, site: object) -> NDArrays:
    with np.load(Path(str(context.run_config["folder"]), f"{site}.npz")) as file:
        return list(file.values())


class Site(NumPyClient):
    def __init__(self, context: Context) -> None:
        self._update = stored(context, context.node_config["site"])
        self._samples = int(context.node_config["samples"])

    def fit(self, parameters: NDArrays, config: Any) -> tuple[NDArrays, int, dict[str, Any]]:
        return self._update, self._samples, {}


def make_site(context: Context) -> Client:
    return Site(context).to_client()


client = ClientApp()
server = ServerApp()
# Flower offers SecAgg+ only with its older kind of client.
secure_client = ClientApp(client_fn=make_site, mods=[secaggplus_mod])


@client.train()
def train(message: Message, context: Context) -> Message:
    if context.run_config["secure"]:
        return secure_client(message, context)
    weights, samples, _ = Site(context).fit([], {})
    content = RecordDict(
        {"arrays": ArrayRecord(weights), "metrics": MetricRecord({"num-examples": samples})}
    )
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    rounds, start = int(context.run_config["rounds"]), stored(context, 0)
    times, models = [], []

    def note(number: int, weights: Any, *_: object) -> None:
        times.append(time.perf_counter())
        models.append(weights.to_numpy_ndarrays() if isinstance(weights, ArrayRecord) else weights)

    if context.run_config["secure"]:
        strategy = WorkflowFedAvg(
            fraction_evaluate=0,
            min_fit_clients=SITES,
            min_available_clients=SITES,
            initial_parameters=ndarrays_to_parameters(start),
            evaluate_fn=note,
        )
        workflow = DefaultWorkflow(SecAggPlusWorkflow(SITES, reconstruction_threshold=2))
        workflow(grid, LegacyContext(context, ServerConfig(rounds), strategy))
    else:
        plain = FedAvg(fraction_evaluate=0, min_train_nodes=SITES, min_available_nodes=SITES)
        plain.start(grid, ArrayRecord(start), rounds, evaluate_fn=note)
    mean = np.concatenate([layer.ravel() for layer in models[-1]])
    np.savez(
        Path(str(context.run_config["folder"]), "result.npz"), seconds=np.diff(times), mean=mean
    )
