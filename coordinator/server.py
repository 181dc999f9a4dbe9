"""The running coordinator: one mutual-TLS gRPC port, and the scheduler behind it."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import grpc

from coordinator import queries
from coordinator.flower.gate import Gate
from coordinator.home import CoordinatorHome
from coordinator.metrics import OverviewCollector
from coordinator.parts import Parts
from coordinator.scheduler import Scheduler
from coordinator.services.access import Access
from coordinator.services.jobs import JobsService
from coordinator.services.membership import MembershipService
from coordinator.services.sites import SitesService
from fedmore import allocator
from fedmore.address import Address, require_free
from fedmore.errors import FedmoreError
from fedmore.files import sole_user
from fedmore.identity import Credential
from fedmore.limits import MAX_SITES
from fedmore.monitoring import new_registry, serve_monitoring
from fedmore.rpc import federation_pb2_grpc as services
from fedmore.rpc import options

_CALLS_PER_SITE = 4
"""A site holds a call for attendance and one for work. Threads are started only as needed."""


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
    home = CoordinatorHome(folder)
    with sole_user(folder, "coordinator"):
        certificate = _ServerCertificate(home)
        registry = new_registry(folder, certificate.current)
        parts = Parts(home, registry)
        registry.register(OverviewCollector(lambda: queries.overview(parts)))
        access = Access(parts)
        gate = Gate(access)
        scheduler = Scheduler(parts, gate)

        threads = ThreadPoolExecutor(_CALLS_PER_SITE * MAX_SITES)
        server = grpc.server(threads, [gate.handler()], options=options.SERVER)
        services.add_MembershipServicer_to_server(MembershipService(parts, access), server)
        services.add_SitesServicer_to_server(SitesService(parts, access), server)
        services.add_JobsServicer_to_server(JobsService(parts, access), server)
        _bind(server, home.settings.bound, certificate)

        with (
            serve_monitoring(home.settings.monitor, registry, lambda: scheduler.problem),
            _dashboard(parts),
        ):
            for number in (signal.SIGINT, signal.SIGTERM):
                # On a thread, since the handler may interrupt this one while it holds the event.
                signal.signal(number, lambda *_: threading.Thread(target=scheduler.stop).start())
            server.start()
            parts.log.info(
                "serving", address=home.settings.address, listen=str(home.settings.bound)
            )
            try:
                scheduler.run()
            finally:
                server.stop(grace=None)
                gate.close()
    home.database.close()


def _dashboard(parts: Parts) -> AbstractContextManager[None]:
    if parts.home.settings.dashboard == "off":
        return nullcontext()
    from coordinator.dashboard.server import serve_dashboard  # Its web framework is slow to load.

    return serve_dashboard(parts)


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
