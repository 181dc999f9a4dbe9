"""The long-lived agent: pull an instruction, have the ClientApp answer it, push the reply."""

import time
from collections.abc import Callable

from flwr.clientapp import ClientApp

from fedmore.errors import RefusalError
from fedmore.protocol.rpc.connection import Connection, UnreachableError
from fedmore.system import allocator
from fedmore.system.files import sole_user
from fedmore.system.logs import Log
from fedmore.system.monitoring import serve_monitoring
from site_agent.home import SiteHome
from site_agent.jobs.client_app import build_client_app
from site_agent.jobs.host import Host, Trainer
from site_agent.jobs.supervisor import Supervisor
from site_agent.metrics import SiteMetrics
from site_agent.network import fleet
from site_agent.network.announcing import Announcer
from site_agent.network.heartbeat import Heartbeat
from site_agent.network.transfer import Link

_PAUSE_SECONDS = 0.25
_IDLE_SECONDS = 20


def run_agent(home: SiteHome, make_trainer: Callable[[Host], Trainer] = Supervisor) -> None:
    """Serve until the coordinator refuses this site for good. Killing it at any time is safe."""
    settings = home.read_settings()
    settings.require_tasks()
    allocator.share_one_heap()

    with sole_user(home.folder, "site agent"):
        home.vault.sweep()
        log = Log(home.log_file)
        connection = home.connect()
        heartbeat = Heartbeat(connection, home.shared_key().fingerprint, log)
        metrics = SiteMetrics(home.folder, connection, heartbeat.connected.is_set)
        trainer = make_trainer(host := Host(home, Link(connection), log, metrics))
        app = build_client_app(host, trainer, heartbeat)

        def health() -> str | None:
            return None if heartbeat.connected.is_set() else "not connected to the coordinator"

        with serve_monitoring(settings.monitor, metrics.registry, health):
            log.info("started", site=connection.credential.name, device=str(trainer.device))
            Announcer(home, connection, heartbeat.connected, log).start()
            heartbeat.start()
            job, rest_at = "", time.monotonic() + _IDLE_SECONDS
            while not heartbeat.dismissal:
                if heartbeat.connected.wait(_PAUSE_SECONDS) and (done := _serve(connection, app)):
                    job, rest_at = done, time.monotonic() + _IDLE_SECONDS
                elif time.monotonic() > rest_at:
                    # In an outage the job may go on, and the trainer may hold a finished round.
                    trainer.rest(is_between_jobs=not job or heartbeat.running_job != job)
                    rest_at = time.monotonic() + _IDLE_SECONDS
    log.warning("dismissed", detail=str(heartbeat.dismissal))
    raise heartbeat.dismissal


def _serve(connection: Connection, app: ClientApp) -> str:
    """Gives the job of the instruction, if one came."""
    message = None
    try:
        if message := fleet.pull(connection):
            fleet.push(connection, fleet.run(app, message))
    except (UnreachableError, RefusalError):
        # The heartbeat reports the cause, and the coordinator repeats what it still wants.
        time.sleep(_PAUSE_SECONDS)
    return message.metadata.group_id if message else ""
