"""Hosting our ServerApp in this process, as a run of the SuperLink."""

import io
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx
from flwr.app import Context
from flwr.common.constant import SubStatus
from flwr.common.serde import context_from_proto, run_from_proto
from flwr.proto.control_pb2 import StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.message_pb2 import PullObjectRequest, PullObjectResponse
from flwr.proto.runtime_pb2 import (
    AcquireTaskRequest,
    PullTaskInputRequest,
    PushTaskOutputRequest,
    SendTaskHeartbeatRequest,
)
from flwr.serverapp import Grid
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.interceptors.http.superexec_auth import SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from coordinator.flower.superlink import LinkError, SuperLink

_HEARTBEAT_SECONDS = 10

# A run needs a bundle. This one holds no code, and nothing installs it.
_BUNDLE_MANIFEST = """
[project]
name = "fedmore"
version = "1.0.0"

[tool.flwr.app]
publisher = "fedmore"

[tool.flwr.app.components]
serverapp = "hosted:by_the_coordinator"
clientapp = "installed:at_each_site"
"""


class _GridClient(RuntimeHttpClient):
    """An object's id is its hash, so one that this process has pushed need not be fetched."""

    def __init__(self, link: SuperLink, token: str) -> None:
        # Flower's own client would retry a dead link for ever, and interrupt this process on a 401.
        super().__init__(link.url, interceptors=[RuntimeTokenHttpInterceptor(token)], verify=False)
        self._pushed = link.pushed

    def PullObject(self, request: PullObjectRequest) -> PullObjectResponse:
        if content := self._pushed.pop(request.object_id, None):
            return PullObjectResponse(
                object_found=True, object_available=True, object_content=content
            )
        return super().PullObject(request)


@contextmanager
def hosted_run(link: SuperLink) -> Iterator[tuple[Grid, Context]]:
    """There is only one, since Flower keeps the run's identity in a global."""
    token = _start(link)
    with _GridClient(link, token) as client:
        task = client.PullTaskInput(PullTaskInputRequest())
        TaskIdentity.task_id = task.task_id
        TaskIdentity.run_id = task.run.run_id
        TaskIdentity.node_id = task.context.node_id
        grid = HttpGrid(token=token)
        grid._client = client
        grid.set_run(run_from_proto(task.run))

        ended = threading.Event()
        heart = threading.Thread(target=_beat, args=(client, ended), daemon=True)
        heart.start()
        try:
            yield grid, context_from_proto(task.context)
        finally:
            ended.set()
            heart.join()
            with suppress(httpx.HTTPError):
                client.PushTaskOutput(PushTaskOutputRequest(sub_status=SubStatus.COMPLETED))


def _start(link: SuperLink) -> str:
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as archive:
        archive.writestr(zipfile.ZipInfo("pyproject.toml"), _BUNDLE_MANIFEST)
    with ControlHttpClient(link.url, verify=False) as control:
        run_id = control.StartRun(StartRunRequest(fab=Fab(content=bundle.getvalue()))).run_id

    signer = SuperExecAuthHttpInterceptor(
        master_secret=link.secret, protected_methods=["/flwr.proto.Runtime/AcquireTask"]
    )
    request = AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])
    with RuntimeHttpClient(link.url, interceptors=[signer], verify=False) as runtime:
        # Runs that anyone else on this machine has submitted are passed over, and lapse.
        while (acquired := runtime.AcquireTask(request)).token:
            if acquired.task.run_id == run_id:
                return acquired.token
    raise LinkError("The SuperLink did not hand over the run.")


def _beat(client: RuntimeHttpClient, ended: threading.Event) -> None:
    """If the token lapses all the same, the next call on the grid fails and a new run starts."""
    while not ended.wait(_HEARTBEAT_SECONDS):
        with suppress(httpx.HTTPError):
            client.SendTaskHeartbeat(SendTaskHeartbeatRequest())
