"""Aggregates that sites cannot verify."""

import pytest

from coordinator.jobs.train import MAX_REPEATS
from fedmore.protocol.status import State
from tests.support.commands import eventually
from tests.support.deployment import SITES
from tests.support.plain import bits


def flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize(
    "damage",
    [flip_last_bit, lambda path: path.write_bytes(b"FM"), lambda path: path.unlink()],
    ids=["flipped", "cut short", "gone"],
)
def test_no_site_trains_on_a_damaged_file_and_the_round_is_repeated(
    deployment, undisturbed, damage
):
    for site in SITES:
        deployment.set_fault(site, "hold round 1")
    job = deployment.submit(evaluate_every=0)
    eventually(lambda: deployment.audit("coordinator", "committed", job=job, round=1), "round 1")
    damage(deployment.home.folder / "aggregates" / job / "1.sealed")
    for site in SITES:
        deployment.set_fault(site, "")
    deployment.finish(job)
    assert len(deployment.audit("coordinator", "fell_back", job=job, rejected_round=1)) == 1
    assert len(deployment.log("north", "trained", job=job, round=2)) == 1
    assert bits(deployment.weights(job)) == bits(undisturbed)


def test_a_round_that_never_verifies_is_repeated_a_bounded_number_of_times(deployment):
    deployment.set_fault("south", "garble")
    job = deployment.submit()
    status = deployment.wait_for(job, lambda status: status.state == State.FAILED)
    assert "rejected the aggregate of round 1" in status.detail
    assert len(deployment.audit("coordinator", "committed", job=job, round=1)) == MAX_REPEATS + 1
    assert not deployment.log("north", "trained", job=job, round=2)


def test_old_aggregates_are_pruned(deployment):
    job = deployment.submit(rounds=6, local_epochs=0)
    deployment.finish(job)
    folder = deployment.home.folder / "aggregates" / job
    assert {path.name for path in folder.iterdir()} == {"0.sealed", "5.sealed", "6.sealed"}
