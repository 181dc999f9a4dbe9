"""A small HTTP server for Prometheus (/metrics) and health checks (/health)."""

import shutil
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from fedmore.errors import FedmoreError
from fedmore.identity import Credential
from fedmore.system.address import Address

Health = Callable[[], str | None]
"""Says what is wrong, or None if all is well."""


def new_registry(folder: Path, credential: Callable[[], Credential]) -> CollectorRegistry:
    """With the metrics that both sides have."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    Gauge(
        "fedmore_disk_free_bytes", "Free space for the state folder.", registry=registry
    ).set_function(lambda: shutil.disk_usage(folder).free)
    Gauge(
        "fedmore_certificate_expiry_timestamp_seconds",
        "When this process's certificate expires.",
        registry=registry,
    ).set_function(lambda: credential().expires.timestamp())
    return registry


@contextmanager
def serve_monitoring(where: str, registry: CollectorRegistry, health: Health) -> Iterator[None]:
    if where == "off":
        yield
        return
    address = Address.parse(where)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                status, body = HTTPStatus.OK, generate_latest(registry)
            elif path == "/health":
                problem = health()
                status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
                body = f"{problem or 'ok'}\n".encode()
            else:
                status, body = HTTPStatus.NOT_FOUND, b"Try /metrics or /health.\n"
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *arguments: object) -> None:
            """Scrapes are not worth a line each."""

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        allow_reuse_address = True
        daemon_threads = True

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise FedmoreError(
            f"Cannot serve metrics on {address}: {error.strerror}.",
            "Give the setting 'monitor' a free port, or \"off\".",
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
