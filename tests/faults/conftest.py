import pytest

from tests.support.deployment import Deployment
from tests.support.relay import Relay

IDLE_LIMIT_SECONDS = 10


@pytest.fixture(scope="package")
def running(tmp_path_factory, angiograms):
    """Three sites that will each work with two. West is behind a firewall that cuts idle links."""
    with Deployment(tmp_path_factory.mktemp("faults")) as deployment:
        deployment.add_sites(angiograms, min_sites=2)
        deployment.relay = Relay(deployment.address, IDLE_LIMIT_SECONDS)
        deployment.configure("west", coordinator=str(deployment.relay.address))
        deployment.start_sites()
        yield deployment
        deployment.relay.close()


@pytest.fixture
def deployment(running):
    with running.restoring():
        yield running
        running.relay.silent = False


@pytest.fixture(scope="package")
def undisturbed(running):
    """The model of a default test job to which nothing happens."""
    job = running.submit()
    running.finish(job)
    return running.weights(job)
