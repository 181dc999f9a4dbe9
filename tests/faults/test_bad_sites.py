import os
import signal

import pytest

from fedmore.protocol.status import State
from site_agent.settings import DataSource
from tests.support.commands import eventually
from tests.support.deployment import SITES
from tests.support.faulty_agent import PRIVATE_TEXT
from tests.support.plain import bits


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("nan", "diverged or left its range"),
        ("1000", "diverged or left its range"),
        ("memory", "out of memory"),
        ("crash", "unexpected error"),
    ],
)
def test_a_bad_site_is_reported_by_cause_and_the_round_goes_on(deployment, fault, reason):
    deployment.set_fault("south", fault)
    (first,) = deployment.finish(deployment.submit(rounds=1, quorum=2)).rounds
    assert first.sites == ["north", "west"]
    assert reason in first.left_out["south"]


def test_an_exception_s_text_stays_at_the_site(deployment):
    deployment.set_fault("south", "crash")
    job = deployment.submit(rounds=1, quorum=2)
    deployment.finish(job)
    assert PRIVATE_TEXT in deployment.log("south", "refused", job=job)[0]["detail"]
    files = filter(os.path.isfile, deployment.home.folder.rglob("*"))
    assert not any(PRIVATE_TEXT.encode() in path.read_bytes() for path in files)


def test_a_site_with_no_samples_is_left_out(deployment, tmp_path):
    deployment.configure("south", data={"angiography": {"path": str(tmp_path)}})
    (first,) = deployment.finish(deployment.submit(rounds=1, quorum=2)).rounds
    assert "cannot read its data" in first.left_out["south"]


def test_a_job_that_cannot_do_without_a_diverging_site_fails_with_the_cause(deployment):
    deployment.set_fault("south", "nan")
    status = deployment.wait_for(deployment.submit(), lambda s: s.state == State.FAILED)
    assert status.detail.startswith("south: Training diverged")


def test_a_frozen_site_misses_the_deadline_and_its_late_update_enters_no_round(deployment):
    deployment.set_fault("south", "slow")
    job = deployment.submit(quorum=2, deadline_seconds=5)
    eventually((deployment.folder / "south" / "busy").exists, "south to train")
    south = deployment.children["south"].pid
    os.kill(south, signal.SIGSTOP)
    deployment.set_fault("south", "")
    try:
        eventually(lambda: deployment.history(job).last().number == 1, "the deadline")
    finally:
        os.kill(south, signal.SIGCONT)
    eventually(lambda: deployment.log("south", "refused", job=job), "south's upload to be refused")
    first, second = deployment.finish(job).rounds
    assert (first.sites, first.left_out) == (
        ["north", "west"],
        {"south": "It missed the deadline."},
    )
    # It joined again from the aggregate that it had no part in.
    assert second.sites == list(SITES)
    assert deployment.audit("south", "asked", job=job, action="train")[-1]["parent"]["round"] == 1


def test_without_its_quorum_a_job_waits_past_the_deadline_and_says_for_whom(
    deployment, undisturbed
):
    deployment.set_fault("south", "slow")
    job = deployment.submit(deadline_seconds=1)
    expected = "training round 1: waiting for south, past the deadline"
    assert deployment.wait_for(job, lambda status: status.detail == expected).state == State.WAITING
    deployment.set_fault("south", "")
    deployment.finish(job)
    assert bits(deployment.weights(job)) == bits(undisturbed)


def test_all_sites_die_and_the_job_goes_on_when_they_return(deployment, undisturbed):
    deployment.set_fault("south", "slow")
    job = deployment.submit()
    eventually((deployment.folder / "south" / "busy").exists, "south to train")
    deployment.kill(*SITES)
    status = deployment.wait_for(job, lambda status: status.state == State.WAITING)
    assert "not connected: north, south, west" in status.detail
    assert not any(deployment.operator.sites().values())
    deployment.set_fault("south", "")
    deployment.start(*SITES)
    deployment.finish(job)
    assert bits(deployment.weights(job)) == bits(undisturbed)


def test_a_new_site_joins_a_running_job_from_the_last_aggregate(deployment, angiograms):
    job = deployment.submit(rounds=10_000, local_epochs=0, evaluate_every=0)
    deployment.wait_for(job, lambda status: status.rounds_done)
    deployment.enrol("east").add_data("angiography", DataSource(path=angiograms))
    deployment.start("east")
    try:
        next(r for r in deployment.operator.follow(job) if "east" in r.rounds[-1].sites)
        assert deployment.audit("east", "asked", action="train")[0]["parent"]["round"] >= 1
    finally:
        deployment.kill("east")
        deployment.home.revoke("east")
        del deployment.sites["east"]
