"""What keeps an operator from knowing who is in a split, and from choosing known weights."""

from dataclasses import dataclass
from typing import Self

from fedmore.more.key import SharedKey
from site_agent.storage.vault import SIMULATED, Vault


@dataclass(frozen=True)
class Secrets:
    own: bytes
    """The site's own, for splits and snapshots. It is empty in a simulation."""

    @classmethod
    def of(cls, vault: Vault) -> Self:
        """It follows from the vault's key, so every backup of the site has it."""
        return cls(b"" if vault.get(SIMULATED) else vault.derive("site-secret"))

    def initial_seed(self, key: SharedKey, seed: int) -> int:
        """The same at every site, since any of them may make the initial model."""
        if not self.own:
            return seed
        return int.from_bytes(key.derive("initial-model", seed, length=7), "big")


def fix_secrets(vault: Vault) -> None:
    """For a simulated site, whose runs must repeat exactly."""
    vault.put(SIMULATED, b"yes")
