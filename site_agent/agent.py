"""The long-lived agent: pull an instruction, run the ClientApp, push the reply."""

import time
from collections.abc import Callable

import torch
from flwr.clientapp import ClientApp

from fedmore import allocator
from fedmore.files import sole_user
from fedmore.logs import Log
from fedmore.monitoring import serve_monitoring
from fedmore.rpc.connection import Connection, RefusedError, UnreachableError
from site_agent import fleet
from site_agent.announcing import Announcer
from site_agent.attendance import Attendance
from site_agent.client_app import build_client_app
from site_agent.device import choose_device
from site_agent.home import SiteHome
from site_agent.metrics import SiteMetrics
from site_agent.worker import Worker

_PAUSE_SECONDS = 0.25


def run_agent(home: SiteHome, make_worker: Callable[..., Worker] = Worker) -> None:
    """Serve until the coordinator refuses this site for good. Killing it at any time is safe."""
    settings = home.read_settings()
    settings.require_tasks()
    device = choose_device(settings.device)
    allocator.keep_freed_memory()
    if settings.threads:
        torch.set_num_threads(settings.threads)

    with sole_user(home.folder, "site agent"):
        home.vault.sweep()
        log = Log(home.log_file)
        connection = home.connect()
        attendance = Attendance(connection, home.shared_key().fingerprint, log)
        metrics = SiteMetrics(home.folder, connection, attendance.connected.is_set)
        worker = make_worker(home, connection, device, attendance.watch, log, metrics)
        app = build_client_app(worker, home.audit, log, metrics)

        def health() -> str | None:
            return None if attendance.connected.is_set() else "not connected to the coordinator"

        with serve_monitoring(settings.monitor, metrics.registry, health):
            log.info("started", site=connection.credential.name, device=str(device))
            Announcer(home, connection, attendance.connected, log).start()
            attendance.start()
            while not attendance.dismissal:
                if attendance.connected.wait(_PAUSE_SECONDS):
                    _serve_one(connection, app)
    log.warning("dismissed", detail=str(attendance.dismissal))
    raise attendance.dismissal


def _serve_one(connection: Connection, app: ClientApp) -> None:
    try:
        if message := fleet.pull(connection):
            fleet.push(connection, fleet.run(app, message))
        else:
            allocator.release_freed_memory()
    except (UnreachableError, RefusedError):
        # Attendance reports the cause, and the coordinator repeats what it still wants.
        time.sleep(_PAUSE_SECONDS)
