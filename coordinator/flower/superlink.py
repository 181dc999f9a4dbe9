"""A stock SuperLink as the coordinator's child: on loopback, in memory, running nobody's code."""

import os
import secrets
import shutil
import time
from functools import partial
from pathlib import Path

import httpx

from fedmore.system.address import LOOPBACK, free_loopback_address
from fedmore.system.child import Child
from fedmore.system.files import private_folder

_START_SECONDS = 120
_KEEP_ALIVE_SECONDS = 3600


class LinkError(Exception):
    """The SuperLink died, or lost what it was given. The remedy is a new one."""


LINK_ERRORS = (LinkError, httpx.HTTPError)


class SuperLink:
    def __init__(self, folder: Path) -> None:
        # Flower's HTTP clients take proxies from the environment, for loopback too.
        os.environ["NO_PROXY"] = os.environ["no_proxy"] = "*"
        shutil.rmtree(folder, ignore_errors=True)
        folder = private_folder(folder.absolute())
        self.address = free_loopback_address()
        self.url = f"http://{self.address}"
        self.secret = secrets.token_bytes(32)
        self.pushed: dict[str, bytes] = {}
        """The parts of replies that this process has put in, until it takes them out again."""
        (folder / "secret").touch(0o600)
        (folder / "secret").write_bytes(self.secret)
        self._child = Child(
            f"{__name__}:serve",
            "--insecure",
            f"--host={LOOPBACK}",
            f"--port={self.address.port}",
            # Bundles wait for a SuperExec that knows the secret, and none is ever started.
            "--isolation=process",
            f"--superexec-auth-secret-file={folder / 'secret'}",
            "--disable-runtime-dependency-installation",
            output=folder / "superlink.log",
            environment={"FLWR_HOME": str(folder), "FLWR_LOG_LEVEL": "ERROR"},
        )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        with httpx.Client(verify=False) as client:
            while time.monotonic() < deadline:
                self.require_running()
                try:
                    client.get(f"{self.url}/health").raise_for_status()
                except httpx.TransportError:
                    time.sleep(0.05)
                else:
                    return
        raise LinkError("The SuperLink did not start in time.")

    def require_running(self) -> None:
        if not self._child.is_running:
            raise LinkError(f"The SuperLink stopped. {self._child.last_words()}")

    def stop(self) -> None:
        self._child.stop()


def serve() -> None:
    """The child's program. Flower has no option for this setting of its web server.

    Left alone, that closes an idle connection after five seconds, which is just as long as Flower's
    clients go on using one. A call that came at that instant would fail.
    """
    import uvicorn
    from flwr.superlink.cli import flower_superlink

    uvicorn.run = partial(uvicorn.run, timeout_keep_alive=_KEEP_ALIVE_SECONDS)
    flower_superlink()
