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
from coordinator.parts import Parts
from coordinator.report.pages import STYLE
from coordinator.settings import DASHBOARD_PORT
from fedmore.address import LOOPBACK, Address, require_free
from fedmore.errors import FedmoreError
from fedmore.pages import page_app


def build_app(parts: Parts, token: str) -> FastAPI:
    api, public = APIRouter(), APIRouter()
    api.add_api_route("/view", lambda job="": HTMLResponse(current_view(parts, job)))
    public.add_api_route("/style.css", lambda: Response(STYLE, media_type="text/css"))
    return page_app(Path(__file__).with_name("page"), api, token, public)


@contextmanager
def serve_dashboard(parts: Parts) -> Iterator[None]:
    home = parts.home
    with _listen(home.settings.dashboard) as listener:
        host, port, *_ = listener.getsockname()
        address = Address({"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), port)
        app = build_app(parts, home.publish_dashboard(address))
        # A forced exit cancels the lifespan, which would print a traceback.
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off"))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        parts.log.info("dashboard", address=str(address), link="fedmore coordinator dashboard")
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
