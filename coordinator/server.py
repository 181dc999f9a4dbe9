"""The running coordinator: one mutual-TLS gRPC port, and the scheduler behind it."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import grpc

from coordinator.flower.gate import Gate
from coordinator.home import CoordinatorHome
from coordinator.jobs.queue import Scheduler
from coordinator.jobs.status import Status
from coordinator.jobs.workflows import Workflows
from coordinator.journal import Journal
from coordinator.members.presence import Presence
from coordinator.members.roster import SiteRoster
from coordinator.metrics import CoordinatorMetrics, OverviewCollector
from coordinator.rounds.ports import SystemClock
from coordinator.rounds.sums import Sums
from coordinator.services.access import Access
from coordinator.services.jobs import JobsService
from coordinator.services.membership import MembershipService
from coordinator.services.sites import SitesService
from coordinator.store.uploads import Uploads
from fedmore.errors import FedmoreError
from fedmore.identity import Credential
from fedmore.protocol.limits import MAX_SITES
from fedmore.protocol.rpc import federation_pb2_grpc as services
from fedmore.protocol.rpc import options
from fedmore.system import allocator, threads
from fedmore.system.address import Address, require_free
from fedmore.system.files import sole_user
from fedmore.system.logs import Log
from fedmore.system.monitoring import new_registry, serve_monitoring

_CALLS_PER_SITE = 8
"""One for its heartbeat, one for work, and one for each sum. Threads start only as needed."""


class _ServerCertificate:
    """Made at each start and kept in memory, and renewed at the first handshake after it is due."""

    def __init__(self, home: CoordinatorHome) -> None:
        self._home = home
        self._credential = self._in_use = self._issue()

    def current(self) -> Credential:
        if self._credential.renewal_is_due:
            self._credential = self._issue()
        return self._credential

    def for_grpc(self) -> grpc.ServerCertificateConfiguration:
        self._in_use = self.current()
        pair = self._in_use.key_pem, self._in_use.certificate_pem
        return grpc.ssl_server_certificate_configuration([pair], self._home.authority.pem)

    def if_renewed(self) -> grpc.ServerCertificateConfiguration | None:
        """Any answer but None makes gRPC free TLS state that other handshakes may be reading."""
        return None if self.current() is self._in_use else self.for_grpc()

    def _issue(self) -> Credential:
        settings = self._home.settings
        hosts = [Address.parse(settings.address).host, *settings.other_hosts]
        return self._home.authority.server_credential(hosts, settings.certificate_life)


def serve(folder: Path) -> None:
    """Serve until SIGINT or SIGTERM. Killing the process loses nothing that is committed."""
    allocator.share_one_heap()
    threads.switch_seldom()
    home = CoordinatorHome(folder)
    with sole_user(folder, "coordinator"):
        certificate = _ServerCertificate(home)
        registry = new_registry(folder, certificate.current)
        journal, metrics = Journal(home), CoordinatorMetrics(registry)
        presence, uploads = Presence(), Uploads(folder / "spool")
        roster = SiteRoster(home, presence)
        sums = Sums(uploads, roster, SystemClock())
        status = Status(home, roster)
        registry.register(OverviewCollector(status.sites, status.states))
        access = Access(home.members, journal.log)
        gate = Gate(access)
        workflows = Workflows(home, roster, uploads, sums, journal, metrics)
        scheduler = Scheduler(workflows, status.activities, gate)

        pool = ThreadPoolExecutor(_CALLS_PER_SITE * MAX_SITES)
        server = grpc.server(pool, [gate.handler()], options=options.SERVER)
        membership = MembershipService(access, home, presence, journal)
        sites = SitesService(access, home, status, presence, uploads, sums, journal, metrics)
        services.add_MembershipServicer_to_server(membership, server)
        services.add_SitesServicer_to_server(sites, server)
        services.add_JobsServicer_to_server(JobsService(access, home, status, journal), server)
        _bind(server, home.settings.bound, certificate)

        with (
            serve_monitoring(home.settings.monitor, registry, lambda: scheduler.problem),
            _dashboard(home, status, journal.log),
        ):
            for number in (signal.SIGINT, signal.SIGTERM):
                # On a thread, since the handler may interrupt this one while it holds the event.
                signal.signal(number, lambda *_: threading.Thread(target=scheduler.stop).start())
            server.start()
            journal.log.info(
                "serving", address=home.settings.address, listen=str(home.settings.bound)
            )
            try:
                scheduler.run()
            finally:
                server.stop(grace=None)
                gate.close()
    home.database.close()


def _dashboard(home: CoordinatorHome, status: Status, log: Log) -> AbstractContextManager[None]:
    if home.settings.dashboard == "off":
        return nullcontext()
    from coordinator.dashboard.server import serve_dashboard  # Its web framework is slow to load.

    return serve_dashboard(home, status, log)


def _bind(server: grpc.Server, listen: Address, certificate: _ServerCertificate) -> None:
    credentials = grpc.dynamic_ssl_server_credentials(
        certificate.for_grpc(),
        certificate.if_renewed,  # type: ignore[arg-type]  # The stubs leave out None.
        require_client_authentication=True,
    )
    require_free(listen)
    try:
        server.add_secure_port(str(listen), credentials)
    except RuntimeError:
        raise FedmoreError(f"Cannot listen on {listen}.", "Choose another address.") from None
