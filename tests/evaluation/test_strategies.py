"""Each strategy in a real federation, against its paper's formulas and Flower's server."""

import pytest
import torch

from fedmore.protocol.status import State
from site_agent.training.strategies import choose_strategy
from site_agent.training.strategies.drift import CORRECTION
from tasks.registry import load_task
from tests.support.commands import eventually
from tests.support.deployment import SITES
from tests.support.plain import largest_difference
from tests.support.strategies import datasets_of, federate_plainly

COMMON = {
    "batches": 32,
    "rounds": 4,
    "hidden_units": 3,
    "evaluate_every": 0,
    "quorum": 2,
    "learning_rate": 0.1,
}
STRATEGIES = {
    "fedavg": {"schedule": "linear", "warmup_rounds": 1},
    "fedprox": {"proximal_mu": 1},
    "fedavgm": {"server_learning_rate": 0.8, "server_momentum": 0.7},
    "fedadam": {"server_learning_rate": 0.05},
    "scaffold": {},
}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_strategy_is_its_reference_through_restarts_and_a_late_joiner(deployment, strategy):
    settings = {**deployment.risk, **COMMON, "strategy": strategy, **STRATEGIES[strategy]}
    deployment.configure("west", require_approval=True)
    for site in ("north", "south"):
        deployment.set_fault(site, "hold round 2")
    job = deployment.submit(**settings)
    deployment.wait_for(job, lambda status: status.rounds_done == 2)
    connections = len(deployment.log("north", "connected"))
    deployment.restart("north")
    deployment.configure("west", require_approval=False)
    eventually(lambda: deployment.log("north", "connected")[connections:], "north")
    deployment.restart("coordinator")
    deployment.wait_until_connected(*SITES)
    for site in ("north", "south"):
        deployment.set_fault(site, "")
    sites = [row.sites for row in deployment.finish(job).rounds]
    assert (sites[0], sites[-1]) == (["north", "south"], list(SITES))

    task = load_task(settings)
    datasets, found = datasets_of(deployment, task), deployment.weights(job, "west")
    expected = federate_plainly(task, datasets, [sites[0], *sites])["west"]
    usual = load_task({**deployment.risk, **COMMON, "strategy": "fedavg"})
    plain = federate_plainly(usual, datasets, [sites[0], *sites])
    assert (
        largest_difference(found, expected) < 2e-5 < 1e-3 < largest_difference(found, plain["west"])
    )


def test_adam_does_not_rescale_scaffolds_correction():
    task = load_task({"task": "mnist", "strategy": "scaffold", "learning_rate": 0.01})
    program = choose_strategy(task, task.build_model()).program()
    model = program.build_model()
    model.get_buffer(CORRECTION).fill_(0.002)
    (optimiser,), before = program.build_optimisers(model, 0), vector(model.parameters()).detach()
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimiser.step()
    moved = before - vector(model.parameters())
    torch.testing.assert_close(moved, torch.full_like(moved, 2e-5), atol=1e-6, rtol=0)


def vector(parameters):
    return torch.cat([parameter.flatten() for parameter in parameters])


def test_fedbn_without_batch_normalisation_fails_with_the_reason(deployment):
    job = deployment.submit(**deployment.risk, strategy="fedbn")
    status = deployment.wait_for(job, lambda status: status.state == State.FAILED)
    assert "has no batch normalisation" in status.detail


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, [1, 0.8536, 0.5, 0.1464]),
        ({"schedule": "linear"}, [1, 0.75, 0.5, 0.25]),
        ({"schedule": "constant", "warmup_rounds": 3}, [0.25, 0.5, 0.75, 1]),
    ],
)
def test_a_schedule_spans_the_rounds(settings, rates):
    task = load_task({"task": "mnist", "rounds": 4, "learning_rate": 1, **settings})
    assert [task.learning_rate(done / 4) for done in range(4)] == pytest.approx(rates, abs=1e-4)
