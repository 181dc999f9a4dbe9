"""Taking a job's model out of the vault, decrypted."""

from contextlib import suppress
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
            raise FedmoreError("This site has no model yet.", "Wait for a job, or name one.")
        name = trained[-1]
    model = _kept(home, name)
    if not model or model.provenance.aggregate.round < model.provenance.settings["rounds"]:
        try:
            model = _fetch(home, name)
        except FedmoreError:
            if not model:
                raise
    aggregate = model.provenance.aggregate
    home.audit.record(
        "exported",
        job=name,
        round=aggregate.round,
        identity=aggregate.identity,
        to=target.absolute(),
    )
    write_atomically(target, model.to_bytes())
    return model


def _kept(home: SiteHome, name: str) -> ModelFile | None:
    with suppress(DamagedVaultError):
        if name in home.vault.names("model"):
            model = Job(home, name, load_task(home.ledger.entry(name).settings)).kept_model()
            return model if model and model.provenance.aggregate.round else None
    return None


def _fetch(home: SiteHome, name: str) -> ModelFile:
    """For a site that was away at the end, or has been restored from an earlier backup."""
    with home.connect() as connection:
        brief = transfer.job_brief(connection, name)
        if not (brief.latest and brief.latest.round):
            hint = "So it has no model." if brief.state.has_ended else "Try again later."
            raise FedmoreError(f"The job {name} has finished no round, and is {brief.state}.", hint)
        task = load_task(brief.settings)
        home.ledger.admit(name, task.settings)
        if brief.synthetic:
            home.ledger.note_synthetic(name)
        job = Job(home, name, task)
        model = job.open(connection, brief.latest)
        return job.kept_model() or model
