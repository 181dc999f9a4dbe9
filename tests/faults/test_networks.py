import time

from tests.support.commands import eventually
from tests.support.deployment import SITES
from tests.support.plain import bits


def test_a_link_cut_mid_upload_is_retried_without_training_again(deployment, undisturbed):
    deployment.relay.cut_after = 2_000_000
    job = deployment.submit()
    assert [row.sites for row in deployment.finish(job).rounds] == [list(SITES)] * 2
    assert deployment.relay.cuts == 1
    assert [entry["round"] for entry in deployment.log("west", "trained", job=job)] == [1, 2]
    assert bits(deployment.weights(job)) == bits(undisturbed)


def test_a_busy_site_outlasts_an_idle_firewall(deployment):
    deployment.set_fault("west", "slow")
    job = deployment.submit(rounds=1)
    eventually((deployment.folder / "west" / "busy").exists, "west to train")
    connections = deployment.relay.connections
    time.sleep(12)
    deployment.set_fault("west", "")
    assert deployment.finish(job).rounds[0].sites == list(SITES)
    assert deployment.relay.connections == connections


def test_a_silent_partition_is_noticed_while_a_slow_site_is_waited_for(deployment):
    """North trains for longer than any of our timeouts, or Flower's."""
    for site in ("north", "west"):
        deployment.set_fault(site, "slow")
    job = deployment.submit(rounds=1, quorum=2)
    for site in ("north", "west"):
        eventually((deployment.folder / site / "busy").exists, f"{site} to train")
    began = time.monotonic()
    runs = len(deployment.audit("coordinator", "job_running", job=job))
    deployment.relay.silent = True
    deployment.wait_for(job, lambda status: status.detail == "training round 1: waiting for north")
    assert deployment.operator.overview().sites == {"north": True, "south": True, "west": False}
    time.sleep(max(began + 70 - time.monotonic(), 0))
    for site in ("north", "west"):
        deployment.set_fault(site, "")
    (first,) = deployment.finish(job).rounds
    assert (first.sites, first.left_out) == (["north", "south"], {"west": "It was not connected."})
    assert len(deployment.audit("coordinator", "job_running", job=job)) == runs

    deployment.relay.silent = False
    deployment.wait_until_connected("west")
    assert deployment.finish(deployment.submit(rounds=1)).rounds[0].sites == list(SITES)
