"""The coordinator's settings."""

from datetime import timedelta

from pydantic import Field, field_validator

from fedmore.system.address import Address, HostPort, HostPortOrOff
from fedmore.validation import Strict

DASHBOARD_PORT = 9483


class CoordinatorSettings(Strict):
    address: HostPort
    """Where members reach the coordinator, as HOST:PORT. It goes into invitations and the
    coordinator's certificate."""
    listen: HostPort | None = None
    """What to bind on this machine, as HOST:PORT. Left out, it is the port of `address` on every
    interface, or on loopback alone if `address` is there."""
    other_hosts: tuple[str, ...] = ()
    """Other names or IP addresses that the certificate is good for, as during a move."""
    monitor: HostPortOrOff = "127.0.0.1:9480"
    """Where to serve /metrics and /health, as HOST:PORT, or off. It has no authentication."""
    dashboard: str = "auto"
    """Where to serve the dashboard: HOST:PORT, off, or auto for 127.0.0.1:9483, or another port
    there if that is taken. It has a token but no TLS, so reach it through a tunnel."""
    jobs_at_once: int = Field(default=3, ge=1, le=100)
    """How many jobs run side by side. One that waits or is paused does not count."""
    certificate_days: float = Field(default=365, gt=0, le=3650)
    """The life of a certificate. Each is renewed halfway through."""

    @field_validator("address")
    @classmethod
    def _can_be_dialled(cls, address: str) -> str:
        if Address.parse(address).host in {"0.0.0.0", "::"}:
            raise ValueError("give the name or IP address that sites connect to")
        return address

    @field_validator("dashboard")
    @classmethod
    def _is_a_place(cls, where: str) -> str:
        return where.lower() if where.lower() in {"auto", "off"} else str(Address.parse(where))

    @field_validator("other_hosts")
    @classmethod
    def _are_hosts(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(Address.parse(str(Address(host, 1))).host for host in hosts)
        except ValueError:
            raise ValueError("list names or IP addresses, without ports") from None

    @property
    def bound(self) -> Address:
        address = Address.parse(self.listen or self.address)
        on_loopback = address.host in {"localhost", "::1"} or address.host.startswith("127.")
        return address if self.listen or on_loopback else Address("::", address.port)

    @property
    def certificate_life(self) -> timedelta:
        return timedelta(days=self.certificate_days)
