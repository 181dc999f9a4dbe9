"""Taking a job's model out of the vault, decrypted."""

from pathlib import Path

from fedmore.errors import FedmoreError
from fedmore.files import require_new_file, write_atomically
from site_agent import transfer
from site_agent.home import SiteHome
from site_agent.job import Job
from site_agent.model_file import ModelFile
from site_agent.vault import DamagedVaultError
from tasks.registry import load_task


def export_model(home: SiteHome, name: str | None, target: Path) -> ModelFile:
    """Write the newest model of a job, by default of the latest job that has one."""
    require_new_file(target)
    if name is None:
        if not (trained := home.vault.names("model")):
            raise FedmoreError("This site has no model yet.", "Wait for a job to train one.")
        name = trained[-1]
    model = _newest(home, Job(home, name, load_task(home.ledger.entry(name).settings)))
    aggregate = model.provenance.aggregate
    if not aggregate.round:
        raise FedmoreError(f"The job {name} has not finished a round yet.", "Try again later.")
    home.audit.record(
        "exported",
        job=name,
        round=aggregate.round,
        identity=aggregate.identity,
        to=target.absolute(),
    )
    write_atomically(target, model.to_bytes())
    return model


def _newest(home: SiteHome, job: Job) -> ModelFile:
    """A site that was away at the end catches up. Failing that, it gives what it has."""
    try:
        kept = job.kept_model()
    except DamagedVaultError:
        kept = None
    if kept and kept.provenance.aggregate.round == job.task.settings.rounds:
        return kept
    try:
        with home.connect() as connection:
            return job.open(connection, transfer.latest_aggregate(connection, job.name))
    except FedmoreError:
        if kept is None:
            raise
        return kept
