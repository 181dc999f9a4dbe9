"""The long-lived agent: pull an instruction, run the ClientApp, push the reply."""

import time
from collections.abc import Callable

import torch
from flwr.clientapp import ClientApp

from fedmore.errors import RefusalError
from fedmore.protocol.rpc.connection import Connection, UnreachableError
from fedmore.system import allocator
from fedmore.system.files import sole_user
from fedmore.system.logs import Log
from fedmore.system.monitoring import serve_monitoring
from site_agent.home import SiteHome
from site_agent.jobs.client_app import build_client_app
from site_agent.jobs.worker import Worker
from site_agent.metrics import SiteMetrics
from site_agent.network import fleet
from site_agent.network.announcing import Announcer
from site_agent.network.heartbeat import Heartbeat
from site_agent.training.device import choose_device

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
        heartbeat = Heartbeat(connection, home.shared_key().fingerprint, log)
        metrics = SiteMetrics(home.folder, connection, heartbeat.connected.is_set)
        worker = make_worker(home, connection, device, heartbeat.watch, log, metrics)
        app = build_client_app(worker, home.audit, log, metrics)

        def health() -> str | None:
            return None if heartbeat.connected.is_set() else "not connected to the coordinator"

        with serve_monitoring(settings.monitor, metrics.registry, health):
            log.info("started", site=connection.credential.name, device=str(device))
            Announcer(home, connection, heartbeat.connected, log).start()
            heartbeat.start()
            while not heartbeat.dismissal:
                if heartbeat.connected.wait(_PAUSE_SECONDS):
                    _serve_one(connection, app)
    log.warning("dismissed", detail=str(heartbeat.dismissal))
    raise heartbeat.dismissal


def _serve_one(connection: Connection, app: ClientApp) -> None:
    try:
        if message := fleet.pull(connection):
            fleet.push(connection, fleet.run(app, message))
        else:
            allocator.release_freed_memory()
    except (UnreachableError, RefusalError):
        # The heartbeat reports the cause, and the coordinator repeats what it still wants.
        time.sleep(_PAUSE_SECONDS)
