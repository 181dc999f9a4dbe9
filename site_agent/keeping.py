"""What a site keeps of a job in its vault: its model, and what its strategy holds back."""

from contextlib import suppress

import safetensors.torch

from fedmore.settings import Aggregate
from site_agent.home import SiteHome
from site_agent.model_file import ModelFile, Provenance
from site_agent.policy.secrets import Secrets
from site_agent.vault import DamagedVaultError
from tasks.base import Tensors


class Keeper:
    def __init__(self, home: SiteHome, job: str) -> None:
        self._home = home
        self._job = job
        self._just_kept: Aggregate | None = None

    def model(self) -> ModelFile | None:
        """The job's result, or until there is one, the furthest round that this site has opened."""
        with suppress(DamagedVaultError):  # It is only a copy, and can be fetched again.
            if self._job in self._home.vault.names("model"):
                content = self._home.vault.get(f"model.{self._job}") or b""
                return ModelFile.from_bytes(content, f"The model of {self._job}")
        return None

    def keep(self, aggregate: Aggregate, weights: Tensors) -> None:
        if aggregate != self._just_kept:
            self._home.vault.put(f"model.{self._job}", self.as_file(aggregate, weights).to_bytes())
            self._just_kept = aggregate

    def as_file(self, aggregate: Aggregate, weights: Tensors) -> ModelFile:
        entry = self._home.ledger.entry(self._job)
        provenance = Provenance(
            job=self._job, settings=entry.settings, aggregate=aggregate, synthetic=entry.synthetic
        )
        is_secret = entry.secret_splits and bool(Secrets.of(self._home.vault).own)
        return ModelFile(provenance, weights, is_secret)

    def own(self, through: int) -> Tensors:
        """What this site held back from the last round that it trained, up to that one."""
        number = max((n for n in self._own_rounds() if n <= through), default=None)
        content = self._home.vault.get(f"own.{self._job}.{number}") if number else None
        return safetensors.torch.load(content) if content else {}

    def hold_back(self, number: int, own: Tensors, rounds_kept: int | None) -> None:
        """By round, since a round that is repeated must start from what it first started from."""
        if not own:
            return
        content = safetensors.torch.save({name: value.contiguous() for name, value in own.items()})
        self._home.vault.put(f"own.{self._job}.{number}", content)
        for old in sorted(self._own_rounds())[:-rounds_kept] if rounds_kept else ():
            self._home.vault.path(f"own.{self._job}.{old}").unlink()

    def _own_rounds(self) -> list[int]:
        return list(map(int, self._home.vault.names(f"own.{self._job}")))
