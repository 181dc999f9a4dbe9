import http.client
import time

from httpx._config import DEFAULT_LIMITS

from coordinator.flower.superlink import SuperLink


def test_the_superlink_keeps_a_connection_for_longer_than_its_clients_reuse_one(
    tmp_path, monkeypatch
):
    """Were both to give it up after five seconds, a call could meet a closing connection."""
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "*")
    link = SuperLink(tmp_path)
    try:
        link.wait_until_ready()
        connection = http.client.HTTPConnection(*link.address)
        for pause in (DEFAULT_LIMITS.keepalive_expiry + 1, 0):
            connection.request("GET", "/health")
            response = connection.getresponse()
            assert (response.status, response.read()) == (200, b"")
            time.sleep(pause)
    finally:
        link.stop()
