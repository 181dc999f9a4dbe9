"""A site's folder."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import tomli_w

from fedmore.audit import AuditLog
from fedmore.errors import FedmoreError
from fedmore.files import private_folder, sole_user, write_atomically
from fedmore.home import new_home, read_settings, write_settings
from fedmore.identity import Invitation, Role
from fedmore.more.key import SharedKey
from fedmore.rpc.connection import Connection, enrol
from fedmore.validation import validate
from site_agent.ledger import Ledger
from site_agent.settings import DataSource, SiteSettings
from site_agent.vault import DamagedVaultError, Vault

_SHARED_KEY = "shared-key"


class SiteHome:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings_file = folder / "site.toml"
        self.log_file = folder / "site.log"
        self.keys = folder / "keys"
        self.audit = AuditLog(folder)

    @classmethod
    def create(
        cls, folder: Path, invitation: Invitation, key: SharedKey, options: Mapping[str, Any]
    ) -> Self:
        values = {"coordinator": invitation.coordinator, **options}
        settings = validate(SiteSettings, values, "the options")
        home = cls(folder)
        with new_home(folder):
            write_settings(home.settings_file, settings)
            vault = Vault.create(folder / "vault", private_folder(home.keys) / "vault.key")
            vault.put(_SHARED_KEY, key.secret)
            home.audit.record(
                "joined",
                site=invitation.name,
                coordinator=invitation.coordinator,
                key=key.fingerprint,
            )
            # Last, since it spends the invitation.
            enrol(invitation, Role.SITE, home.keys, settings.proxy)
        return home

    @classmethod
    def open(cls, folder: Path) -> Self:
        home = cls(folder)
        home.read_settings()
        return home

    def read_settings(self) -> SiteSettings:
        return read_settings(self.settings_file, SiteSettings)

    @cached_property
    def vault(self) -> Vault:
        return Vault(self.folder / "vault", self.keys / "vault.key")

    @cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.vault, self.audit)

    def shared_key(self) -> SharedKey:
        if (secret := self.vault.get(_SHARED_KEY)) is None:
            raise DamagedVaultError(self.vault.path(_SHARED_KEY))
        return SharedKey(secret)

    def connect(self) -> Connection:
        settings = self.read_settings()
        return Connection(settings.coordinator, self.keys, settings.proxy)

    def data_path(self, source: DataSource) -> Path:
        return self.folder.absolute() / source.path.expanduser()

    def add_data(self, task: str, source: DataSource) -> None:
        """Append to the settings file, which keeps the administrator's comments."""
        if task in self.read_settings().data:
            raise FedmoreError(
                f"This site has data for {task} already.",
                f"To change it, edit [data.{task}] in {self.settings_file}.",
            )
        table = tomli_w.dumps(
            {"data": {task: source.model_dump(mode="json", exclude_defaults=True)}}
        )
        write_atomically(
            self.settings_file, self.settings_file.read_bytes() + f"\n{table}".encode()
        )
        self.audit.record("data_added", task=task, path=source.path)

    def change_key(self, key: SharedKey) -> None:
        with sole_user(self.folder, "site agent"):
            self.audit.record("key_changed", key=key.fingerprint)
            self.vault.put(_SHARED_KEY, key.secret)

    def rejoin(self, invitation: Invitation) -> None:
        """Take a new certificate in place of one that expired or was revoked."""
        with sole_user(self.folder, "site agent"):
            enrol(invitation, Role.SITE, self.keys, self.read_settings().proxy)
            self.audit.record("joined", site=invitation.name, coordinator=invitation.coordinator)
