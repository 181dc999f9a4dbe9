"""Whatever happens to a site's trainer, its agent goes on to do the next job."""

import os

import pytest

from site_agent.settings import DataSource
from tests.support.commands import eventually, is_alive
from tests.support.plain import bits


@pytest.fixture
def south(deployment, undisturbed):
    """Its trainer. Afterwards, the same agent must train the usual model with another."""
    agent, trainer = deployment.children["south"], deployment.trainer("south")
    disconnections = len(deployment.log("south", "disconnected"))
    yield trainer
    eventually(lambda: not is_alive(trainer), "the trainer to end")
    deployment.set_fault("south", "")
    deployment.finish(job := deployment.submit())
    assert bits(deployment.weights(job, "south")) == bits(undisturbed)
    assert agent.is_running
    assert len(deployment.log("south", "disconnected")) == disconnections


def test_only_the_trainer_has_pytorch_and_only_the_agent_a_connection(deployment, undisturbed):
    trainer = deployment.trainer("north")
    found = [
        (any("libtorch" in m.path for m in each.memory_maps()), len(each.net_connections()))
        for each in (trainer.parent(), trainer)
    ]
    assert found == [(False, 1), (True, 0)]
    deployment.finish(deployment.submit(rounds=1))
    assert deployment.trainer("north") == trainer
    trainer.suspend()
    deployment.restart("north")
    eventually(lambda: not is_alive(trainer), "the trainer to end with its agent")


def test_a_killed_trainer_costs_one_attempt(deployment, south, undisturbed):
    deployment.set_fault("south", "slow")
    job = deployment.submit()
    eventually((deployment.folder / "south" / "busy").exists, "south to train")
    south.kill()
    deployment.set_fault("south", "")
    deployment.finish(job)
    assert [entry["cause"] for entry in deployment.log("south", "refused", job=job)] == ["memory"]
    assert bits(deployment.weights(job, "south")) == bits(undisturbed)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("memory", "out of memory"), ("assert", "unexpected error"), ("abort", "unexpected error")],
)
def test_a_trainer_that_fails_is_replaced(deployment, south, fault, reason):
    deployment.set_fault("south", fault)
    (first,) = deployment.finish(deployment.submit(rounds=1, quorum=2)).rounds
    assert reason in first.left_out["south"]


def test_a_trainer_that_hangs_is_replaced_and_the_operator_told(deployment, south):
    deployment.configure("south", stall_seconds=3)
    deployment.set_fault("south", "hang")
    job = deployment.submit()
    status = deployment.wait_for(job, lambda status: "south" in status.refusals)
    deployment.configure("south", stall_seconds=600)
    assert "stood still" in status.refusals["south"].reason
    deployment.operator.cancel(job)


@pytest.mark.parametrize("fault", ["hang", "hold evaluation"])
def test_cancelling_stops_preparation_and_evaluation(deployment, south, fault):
    (held := deployment.folder / "south" / "held").unlink(missing_ok=True)
    usual = deployment.sites["south"].read_settings().min_samples
    deployment.configure("south", min_samples=1)
    deployment.set_fault("south", fault)
    job = deployment.submit()
    eventually(held.exists, "south to be held up")
    assert is_alive(south)
    deployment.operator.cancel(job)
    # It decides which patients the next model is calibrated on.
    deployment.configure("south", min_samples=usual)


def test_a_share_that_hangs_under_a_new_offer_holds_up_nothing(deployment, tmp_path):
    south, agent = deployment.sites["south"], deployment.trainer("south").parent()
    # Nobody writes to it, so reading it never ends.
    os.mkfifo(hanging := tmp_path / "table.csv")
    south.add_data("risk", DataSource(path=hanging))
    eventually((south.folder / "offer.risk.out").exists, "the agent to begin on the offer")
    deployment.finish(deployment.submit(rounds=1))
    south.remove_data("risk")
    eventually(lambda: len(list(filter(is_alive, agent.children()))) == 1, "the reader to end")


def test_an_idle_site_gives_its_gpu_back(deployment, south):
    others = deployment.trainer("north")
    deployment.set_fault("south", "gpu")
    deployment.finish(deployment.submit(rounds=1))
    eventually(lambda: not is_alive(south), "the idle trainer to end")
    assert is_alive(others)
