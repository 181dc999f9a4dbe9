"""kill -9 at seeded points of a job that needs all its sites."""

import random
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.commands import eventually, is_alive
from tests.support.deployment import SITES
from tests.support.plain import bits

VICTIMS = ("coordinator", "superlink", "site")
_ROUNDS_TO_SPARE = 6


@pytest.mark.parametrize("kills", [6, pytest.param(105, marks=pytest.mark.long)])
def test_the_model_is_that_of_an_undisturbed_run(deployment, kills):
    rounds, chance = kills + _ROUNDS_TO_SPARE, random.Random(kills)
    reference = deployment.submit(rounds=rounds)
    round_seconds = min(row.seconds for row in deployment.finish(reference, 600).rounds)

    job = deployment.submit(rounds=rounds)
    history, victims = deployment.history(job), list(VICTIMS) * (kills // len(VICTIMS))
    chance.shuffle(victims)
    # Kills that share a round fall while the last victim is still starting.
    for victim, after in zip(victims, sorted(chance.choices(range(kills), k=kills)), strict=True):
        eventually(lambda n=after: history.rounds_done() >= n, f"round {after}")
        time.sleep(chance.uniform(0, 1.5 * round_seconds))
        assert history.rounds_done() < rounds, "the kill would have come too late to matter"
        if victim == "superlink":
            with suppress(psutil.NoSuchProcess):
                deployment.superlink().kill()
        elif victim == "coordinator":
            orphans = psutil.Process(deployment.children[victim].pid).children()
            deployment.restart(victim)
            eventually(lambda left=orphans: not any(map(is_alive, left)), "its SuperLink to end")
        else:
            deployment.restart(chance.choice(SITES))

    report = deployment.finish(job, 600)
    assert [(row.round, row.sites) for row in report.rounds] == [
        (number, list(SITES)) for number in range(1, rounds + 1)
    ]
    commits = [entry["round"] for entry in deployment.audit("coordinator", "committed", job=job)]
    assert len(commits) == len(set(commits)), "a committed round was lost and done again"
    expected = bits(deployment.weights(reference))
    assert all(bits(deployment.weights(job, site)) == expected for site in SITES)


def test_a_restarted_coordinator_finishes_a_group_that_has_begun_to_release(
    deployment, undisturbed
):
    deployment.set_fault("south", "hold receipt")
    job = deployment.submit()
    eventually(lambda: len(list(deployment.home.folder.glob("spool/*.receipt"))) == 2, "receipts")
    deployment.restart("coordinator")
    deployment.set_fault("south", "")
    deployment.finish(job)
    for site in SITES:
        assert len(deployment.audit(site, "sent_model", job=job, round=1)) == 1
    assert bits(deployment.weights(job)) == bits(undisturbed)


def test_if_a_member_dies_the_rest_seal_again_and_audit_their_second_release(deployment):
    deployment.set_fault("south", "hold receipt")
    job = deployment.submit(rounds=1, quorum=2)
    eventually(lambda: len(list(deployment.home.folder.glob("spool/*.receipt"))) == 2, "receipts")
    deployment.kill("south")
    try:
        assert deployment.finish(job).rounds[0].sites == ["north", "west"]
    finally:
        deployment.set_fault("south", "")
        deployment.start("south")
    assert len(deployment.log("north", "trained", job=job)) == 1
    (again,) = deployment.audit("north", "released_again", job=job)
    assert (again["round"], again["sites"]) == (1, ["north", "west"])
