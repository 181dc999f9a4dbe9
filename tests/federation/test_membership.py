"""Certificates and the shared key over a federation's life."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedmore.errors import Cause, RefusalError, SealError
from fedmore.operator import Operator
from fedmore.protocol.sealed import Sealed
from fedmore.protocol.status import EvaluationRequest
from site_agent.network.transfer import Link
from site_agent.seal.keyfile import KeyFile
from site_agent.seal.receipt import Receipt
from tests.support.commands import error_of, eventually, fedmore
from tests.support.deployment import SITES, Deployment
from tests.support.plain import largest_difference


def test_certificates_renew_without_stopping_a_job(tmp_path, angiograms):
    # Long enough for all to start on a busy machine, since nobody renews until then.
    with Deployment(tmp_path, certificate_days=100 / 86400) as deployment:
        deployment.add_sites(angiograms)
        first = deployment.sites["west"].connect().credential
        deployment.start_sites()
        job = deployment.submit(rounds=10_000, local_epochs=0, evaluate_every=0)
        reports = deployment.operator.follow(job, pause=1)
        at_expiry = next(report for report in reports if first.has_expired)
        later = next(r for r in reports if len(r.rounds) > len(at_expiry.rounds) + 2)

        assert all(row.sites == list(SITES) for row in later.rounds)
        assert not deployment.audit("coordinator", "refused")
        # A new connection shows that the coordinator's own certificate was renewed too.
        with deployment.sites["west"].connect() as connection:
            assert connection.greet().version
            assert connection.credential.key_pem != first.key_pem


def test_the_coordinator_outlives_many_connections_at_once(tmp_path):
    """As when all sites come back together, among a load balancer's probes."""
    with Deployment(tmp_path) as deployment:
        address = deployment.address

        def probe_and_call(_):
            for _ in range(10):
                socket.create_connection(address).close()
            return Operator.open(tmp_path / "operator").overview().jobs

        with ThreadPoolExecutor(4) as threads:
            assert not any(threads.map(probe_and_call, range(400)))
        assert deployment.children["coordinator"].is_running


def test_a_site_leaves_and_the_others_change_the_key(tmp_path, angiograms):
    def at(name):
        return f"--dir={tmp_path / name}"

    with Deployment(tmp_path) as deployment:
        deployment.add_sites(angiograms, min_sites=2)
        deployment.start_sites()
        earlier = deployment.submit(rounds=1)
        deployment.finish(earlier)

        spanning = deployment.submit(rounds=10_000, local_epochs=0, quorum=2)
        deployment.wait_for(spanning, lambda status: status.rounds_done)
        fedmore("coordinator", "revoke", "west", at("coordinator"))
        west = deployment.children["west"]
        eventually(lambda: not west.is_running, "the revoked agent to stop")
        assert "certificate of west is revoked" in west.last_words()
        with deployment.sites["west"].connect() as leaver, pytest.raises(RefusalError):
            Link(leaver).job_brief(earlier)

        key_file = tmp_path / "second.key"
        passphrase = fedmore("key", "new", key_file).stdout
        assert "is running" in error_of("site", "rekey", key_file, at("north"), input=passphrase)

        def rekey(site, *options):
            deployment.kill(site)
            fedmore("site", "rekey", key_file, at(site), *options, input=passphrase)
            deployment.start(site)

        rekey("north")
        status = deployment.wait_for(spanning, lambda status: "north" in status.refusals)
        assert status.refusals["north"].cause == Cause.KEY
        rekey("south")
        done = deployment.history(spanning).last().number
        deployment.wait_for(spanning, lambda status: status.rounds_done > done + 1)
        deployment.operator.cancel(spanning)
        job = deployment.submit(rounds=1, quorum=2, start_from=earlier, local_epochs=0)
        assert deployment.finish(job).rounds[0].sites == ["north", "south"]

        aggregate = tmp_path / "coordinator" / "aggregates" / job / "1.sealed"
        receipt = Sealed.from_bytes(aggregate.read_bytes()).receipts[0]
        assert Receipt.authenticate(KeyFile.read(key_file).unlock(passphrase), receipt, 2)
        with pytest.raises(SealError):
            Receipt.authenticate(deployment.key, receipt, 2)
        deployment.sites["north"].vault.path(f"model.{earlier}").unlink()
        assert largest_difference(deployment.weights(earlier), deployment.weights(job)) < 1e-7
        deployment.finish(deployment.operator.evaluate(EvaluationRequest(job=earlier)))

        for site in ("north", "south"):
            rekey(site, "--forget-earlier")
        stranded = deployment.operator.evaluate(EvaluationRequest(job=earlier))
        status = deployment.wait_for(stranded, lambda status: status.state.has_ended)
        assert "under another key than any that this site holds" in status.detail

        invitation = tmp_path / "west.invitation"
        fedmore("coordinator", "invite", "west", "--out", invitation, at("coordinator"))
        fedmore("site", "rejoin", invitation, at("west"))
        assert deployment.sites["west"].connect().greet().key_fingerprints.keys() == {
            "north",
            "south",
        }
        assert (
            "west   site      joined" in fedmore("coordinator", "members", at("coordinator")).stdout
        )

        deployment.start("west")
        mixed = deployment.submit()
        assert deployment.wait_for(mixed, lambda s: s.refusals).refusals["west"].cause == Cause.KEY
        assert deployment.history(mixed).last() is None, "it is told before any training"
