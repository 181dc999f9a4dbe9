"""Serving the dashboard on a thread of the coordinator."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import APIRouter, FastAPI, Response
from fastapi.responses import HTMLResponse

from coordinator.dashboard.view import current_view
from coordinator.home import CoordinatorHome
from coordinator.jobs.status import Status
from coordinator.settings import DASHBOARD_PORT
from fedmore.errors import FedmoreError
from fedmore.report.pages import STYLE
from fedmore.system.address import LOOPBACK, Address, require_free
from fedmore.system.logs import Log
from fedmore.system.pages import page_app


def build_app(status: Status, token: str) -> FastAPI:
    api, public = APIRouter(), APIRouter()
    api.add_api_route("/view", lambda job="": HTMLResponse(current_view(status, job)))
    public.add_api_route("/style.css", lambda: Response(STYLE, media_type="text/css"))
    return page_app(Path(__file__).with_name("page"), api, token, public)


@contextmanager
def serve_dashboard(home: CoordinatorHome, status: Status, log: Log) -> Iterator[None]:
    with _listen(home.settings.dashboard) as listener:
        host, port, *_ = listener.getsockname()
        address = Address({"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), port)
        app = build_app(status, home.publish_dashboard(address))
        # A forced exit cancels the lifespan, which would print a traceback.
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        log.info("dashboard", address=str(address), link="fedmore coordinator dashboard")
        try:
            yield
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


def _listen(where: str) -> socket.socket:
    if where == "auto":
        with suppress(OSError):
            return socket.create_server((LOOPBACK, DASHBOARD_PORT))
        return socket.create_server((LOOPBACK, 0))
    address = Address.parse(where)
    try:
        require_free(address)
    except FedmoreError as error:
        raise FedmoreError(error.problem, "Change the setting 'dashboard'.") from None
    return socket.create_server(
        address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET
    )
