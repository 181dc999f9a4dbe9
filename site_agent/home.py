"""A site's folder."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import tomlkit

from fedmore.audit import AuditLog
from fedmore.errors import FedmoreError, suggest
from fedmore.identity import Invitation, Role
from fedmore.more.key import SharedKey
from fedmore.protocol.rpc.connection import Connection, enrol
from fedmore.system.files import private_folder, sole_user
from fedmore.system.home import editing, new_home, read_settings, write_settings
from fedmore.validation import validate
from site_agent.seal.keyring import KeyRing
from site_agent.settings import DataSource, SiteSettings, StatedOffer
from site_agent.storage.ledger import Ledger
from site_agent.storage.vault import DamagedVaultError, Vault

_SHARED_KEY = "shared-key"
_EARLIER_KEY = "earlier-key"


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

    def key_ring(self) -> KeyRing:
        names = reversed(self.vault.names(_EARLIER_KEY))
        earlier = (self.vault.get(f"{_EARLIER_KEY}.{name}") for name in names)
        return KeyRing(self.shared_key(), tuple(map(SharedKey, filter(None, earlier))))

    def connect(self) -> Connection:
        settings = self.read_settings()
        return Connection(settings.coordinator, self.keys, settings.proxy)

    def data_path(self, source: DataSource) -> Path:
        return self.folder.absolute() / source.path.expanduser()

    def add_data(self, name: str, source: DataSource) -> None:
        with self.changing_settings():
            self.require_unused(name)
            values = source.model_dump(mode="json", exclude_defaults=True, exclude={"offer"})
            with editing(self.settings_file) as document:
                tables = document.setdefault("data", tomlkit.table(is_super_table=True))
                tables[name] = values | ({"offer": _as_table(source.offer)} if source.offer else {})
        self.audit.record("data_added", dataset=name, **source.model_dump(exclude_defaults=True))

    def require_unused(self, name: str) -> None:
        if name in self.read_settings().data:
            raise FedmoreError(
                f"This site has a data set called {name} already.",
                f"Give another --name, or edit [data.{name}] in {self.settings_file}.",
            )

    def write_offer(
        self, name: str, offer: StatedOffer, check_with: Mapping[str, Any] | None = None
    ) -> None:
        with editing(self.settings_file) as document:
            if check_with is not None:
                document["data"][name]["check_with"] = check_with
            document["data"][name]["offer"] = _as_table(offer)
        self.audit.record("offer_made", dataset=name, **offer.model_dump(exclude_defaults=True))

    def remove_data(self, name: str) -> None:
        """With its samples. The record of what it has answered stays, and so do the models."""
        with self.changing_settings():
            if name not in (names := self.read_settings().data):
                hint = suggest(name, names) if names else "It offers none."
                raise FedmoreError(f"This site has no data set called {name!r:.60}.", hint)
            self.audit.record("data_removed", dataset=name)
            with editing(self.settings_file) as document:
                del document["data"][name]
            self.vault.remove_samples(name)

    @contextmanager
    def changing_settings(self) -> Iterator[None]:
        """The agent and the administrator's commands take turns."""
        with (self.folder / "settings.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def change_key(self, key: SharedKey, *, forget_earlier: bool = False) -> None:
        with sole_user(self.folder, "site agent"):
            self.audit.record("key_changed", key=key.fingerprint, forgot_earlier=forget_earlier)
            # A key that is damaged is the very reason to take one.
            with suppress(DamagedVaultError):
                old = self.shared_key()
                self.vault.put(f"{_EARLIER_KEY}.{old.fingerprint}", old.secret)
            self.vault.put(_SHARED_KEY, key.secret)
            for name in self.vault.names(_EARLIER_KEY):
                if forget_earlier or name == key.fingerprint:
                    self.vault.path(f"{_EARLIER_KEY}.{name}").unlink()

    def rejoin(self, invitation: Invitation) -> None:
        """Take a new certificate in place of one that expired or was revoked."""
        with sole_user(self.folder, "site agent"):
            enrol(invitation, Role.SITE, self.keys, self.read_settings().proxy)
            self.audit.record("joined", site=invitation.name, coordinator=invitation.coordinator)


def _as_table(offer: StatedOffer) -> dict[str, Any]:
    """With a line for each column, so that deleting the line withdraws the column."""
    values = offer.model_dump(mode="json", exclude_defaults=True)
    for name, column in values.get("columns", {}).items():
        values["columns"][name] = line = tomlkit.inline_table()
        line.update(column)
    return {"made_from": values.pop("made_from"), **values}
