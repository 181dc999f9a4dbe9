"""The coordinator's folder, and what its administrator does there."""

import secrets
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from coordinator.members.authority import Authority
from coordinator.settings import CoordinatorSettings
from coordinator.store.database import Database
from coordinator.store.jobs import Jobs
from coordinator.store.members import Members
from fedmore.audit import AuditLog
from fedmore.errors import FedmoreError
from fedmore.identity import Credential, Invitation, Role
from fedmore.system.address import Address
from fedmore.system.files import private_folder, write_atomically
from fedmore.system.home import new_home, read_settings, write_settings
from fedmore.validation import check_name, validate

_SETTINGS_FILE = "coordinator.toml"
_AUTHORITY_FILE = "keys/authority.pem"
_DASHBOARD_FILE = "keys/dashboard.link"
_DATABASE_FILE = "state.db"


class CoordinatorHome:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = read_settings(folder / _SETTINGS_FILE, CoordinatorSettings)
        self.authority = Authority(Credential.load(folder / _AUTHORITY_FILE))
        if not (folder / _DATABASE_FILE).exists():
            raise FedmoreError(
                f"{folder / _DATABASE_FILE} is missing.", "Restore it from a backup."
            )
        self.database = Database(folder / _DATABASE_FILE)
        self.members = Members(self.database)
        self.jobs = Jobs(self.database)
        self.audit = AuditLog(folder)

    @classmethod
    def create(cls, folder: Path, options: Mapping[str, Any]) -> Self:
        settings = validate(CoordinatorSettings, options, "the options")
        with new_home(folder):
            write_settings(folder / _SETTINGS_FILE, settings)
            private_folder((folder / _AUTHORITY_FILE).parent)
            Authority.create(folder / _AUTHORITY_FILE)
            (folder / _DATABASE_FILE).touch(0o600)
            home = cls(folder)
            home.audit.record("created", address=settings.address)
        return home

    def invite(self, name: str, role: Role, life: timedelta) -> Invitation:
        try:
            check_name(name)
        except ValueError as error:
            raise FedmoreError(f"{name!r} cannot be a name: {error}.") from None
        credential = self.authority.invitation_credential(name, life)
        self.members.invite(name, role, credential.certificate)
        self.audit.record("invited", name=name, role=role, expires=credential.expires)
        return Invitation(
            name=name,
            role=role,
            coordinator=self.settings.address,
            authority_pem=self.authority.pem.decode(),
            credential_pem=(credential.key_pem + credential.certificate_pem).decode(),
        )

    def revoke(self, name: str) -> None:
        self.members.revoke(name)
        self.audit.record("revoked", name=name)

    def publish_dashboard(self, address: Address) -> str:
        """Note where it is, and give its token, which outlives a restart."""
        path = self.folder / _DASHBOARD_FILE
        token = path.read_text().strip().partition("#")[2] if path.exists() else ""
        token = token or secrets.token_urlsafe(24)
        write_atomically(path, f"http://{address}/#{token}\n".encode())
        return token

    def dashboard_link(self) -> str:
        path = self.folder / _DASHBOARD_FILE
        if self.settings.dashboard == "off":
            raise FedmoreError("The dashboard is off.", f"Set 'dashboard' in {_SETTINGS_FILE}.")
        if not path.exists():
            raise FedmoreError(
                "The dashboard has not run yet.", "Start 'fedmore coordinator serve'."
            )
        return path.read_text().strip()
