import json
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedmore.cli.options import (
    SITE_FOLDER,
    Assignments,
    InvitationFile,
    Json,
    Monitor,
    Proxy,
    SiteFolder,
    TaskName,
    ask_passphrase,
    given,
    group,
    job_values,
)
from fedmore.cli.output import note, note_skipped, say, say_json, say_table
from fedmore.errors import FedmoreError

if TYPE_CHECKING:
    from fedmore.more.key import SharedKey
    from fedmore.status import State
    from site_agent.home import SiteHome

app = group("Set up and run a hospital's site agent.")

_KEY_HELP = "The shared key's file, from 'key new'."


@app.command()
def init(
    invitation: InvitationFile,
    key: Annotated[Path, typer.Option(help=_KEY_HELP)],
    proxy: Proxy = "",
    monitor: Monitor = None,
    folder: SiteFolder = SITE_FOLDER,
) -> None:
    """Make the site's folder and private key, and join the federation."""
    from fedmore.identity import Invitation
    from site_agent.home import SiteHome

    offer = Invitation.read(invitation)
    home = SiteHome.create(folder, offer, _unlock(key), given(proxy=proxy, monitor=monitor))
    say(f"Joined {offer.coordinator} as the site {offer.name}. Settings: {home.settings_file}")
    say("Next: 'fedmore site add TASK PATH', then 'fedmore site run'.")


@app.command()
def add(
    task: TaskName,
    path: Annotated[Path, typer.Argument(help="The data's folder or table. It is only read.")],
    assignments: Assignments = None,
    evaluate_only: Annotated[
        bool, typer.Option("--evaluate-only", help="Test models on all of it, and never train.")
    ] = False,
    folder: SiteFolder = SITE_FOLDER,
) -> None:
    """Offer data for a task. The site takes part in no other task."""
    from site_agent.settings import DataSource
    from tasks.catalogue import SPLITS
    from tasks.dealing import held_out
    from tasks.fitting import load_task_for

    home = _home(folder)
    values = job_values(task, None, assignments)
    catalogue = load_task_for(values, [path]).scan(path)
    del values["task"]
    home.add_data(
        task, DataSource(path=path.absolute(), evaluate_only=evaluate_only, check_with=values)
    )
    note_skipped(catalogue.skipped)
    catalogue = held_out(catalogue, all_of_it=True) if evaluate_only else catalogue
    counts = ", ".join(f"{catalogue.count(split):,} {split}" for split in SPLITS)
    say(f"Added {'synthetic ' if catalogue.synthetic else ''}data for {task}: {counts}.")


@app.command()
def check(as_json: Json = False, folder: SiteFolder = SITE_FOLDER) -> None:
    """Test everything that the agent needs, and give the remedy for each failure."""
    from site_agent.check import Outcome, check_site
    from site_agent.home import SiteHome

    findings = []
    for finding in check_site(SiteHome(folder)):
        findings.append(finding)
        if not as_json:
            lines = f"{finding.detail}\n{finding.remedy}".strip().replace("\n", "\n" + " " * 22)
            say(f"{finding.outcome:<8} {finding.name:<12} {lines}")
    if as_json:
        say_json([vars(finding) for finding in findings])
    if failed := [finding.name for finding in findings if finding.outcome == Outcome.FAILED]:
        raise FedmoreError(f"These checks failed: {', '.join(failed)}.")


@app.command()
def run(folder: SiteFolder = SITE_FOLDER) -> None:
    """Run the agent until it is stopped. It connects out, and listens for nobody."""
    # The agent is safe to end at any instant, and gRPC's waits would hold up an exception.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    home = _home(folder)
    from site_agent.agent import run_agent

    run_agent(home)


@app.command()
def jobs(as_json: Json = False, folder: SiteFolder = SITE_FOLDER) -> None:
    """List the jobs that this site has been asked to take part in, and open ones' settings."""
    home = _home(folder)
    entries = home.ledger.entries()
    states = _states(home, entries)
    rows: list[dict[str, Any]] = [
        {
            "job": job,
            "state": states.get(job),
            "round": entry.highest.round if entry.highest else 0,
            "approved": home.ledger.is_approved(job),
            "settings": entry.settings,
        }
        for job, entry in entries.items()
    ]
    if as_json:
        return say_json(rows)
    for row in rows:
        unapproved = home.read_settings().require_approval and not row["approved"]
        reached = "not approved" if unapproved else f"this site has round {row['round']}"
        say(f"{row['job']}: {row['state'] or 'state unknown'}, {reached}")
        if not (row["state"] and row["state"].has_ended):
            say_table((f"  {name}", json.dumps(value)) for name, value in row["settings"].items())
    return None if rows else say("This site has not been asked to take part in any job.")


@app.command()
def approve(
    job: Annotated[str, typer.Argument(help="Its name, from 'site jobs'.")],
    folder: SiteFolder = SITE_FOLDER,
) -> None:
    """Let a job run here, with exactly the settings that 'site jobs' shows."""
    home = _home(folder)
    if (state := _states(home, [job]).get(job)) and state.has_ended:
        raise FedmoreError(f"The job {job} is over: {state}.", "There is nothing to approve.")
    home.ledger.approve(job)
    say(f"Approved {job}. A running agent takes it up within half a minute.")


@app.command()
def export(
    job: Annotated[str | None, typer.Argument(help="Left out, the site's latest.")] = None,
    out: Annotated[Path, typer.Option(help="A new file.")] = Path("model.safetensors"),
    folder: SiteFolder = SITE_FOLDER,
) -> None:
    """Write a job's model, decrypted, for 'fedmore predict' or your own code."""
    home = _home(folder)
    from site_agent.export import export_model

    model = export_model(home, job, out).provenance
    done, planned = model.aggregate.round, model.settings["rounds"]
    say(f"Wrote round {done} of {planned} of {model.job} to {out}.")
    own = ", but for their own normalisation" * (model.settings.get("strategy") == "fedbn")
    say(f"Aggregate {model.aggregate.identity}: sites that see the same have the same model{own}.")
    if model.synthetic:
        note("This model was trained on synthetic data.")


@app.command()
def rekey(
    key: Annotated[Path, typer.Argument(help=_KEY_HELP)], folder: SiteFolder = SITE_FOLDER
) -> None:
    """Change to another shared key, as after a site leaves. Stop the agent first."""
    home, shared_key = _home(folder), _unlock(key)
    home.change_key(shared_key)
    say(f"This site now holds the shared key {shared_key.fingerprint}.")


@app.command()
def rejoin(invitation: InvitationFile, folder: SiteFolder = SITE_FOLDER) -> None:
    """Replace a certificate that has expired or was revoked. Stop the agent first."""
    from fedmore.identity import Invitation

    offer = Invitation.read(invitation)
    _home(folder).rejoin(offer)
    say(f"Joined {offer.coordinator} again, as the site {offer.name}.")


def _home(folder: Path) -> "SiteHome":
    from site_agent.home import SiteHome

    return SiteHome.open(folder)


def _states(home: "SiteHome", names: Iterable[str]) -> dict[str, "State"]:
    """As far as the coordinator can be asked."""
    from fedmore.rpc.connection import RefusedError, UnreachableError
    from site_agent.transfer import job_brief

    states = {}
    with suppress(UnreachableError), home.connect() as connection:
        for name in names:
            with suppress(RefusedError):
                states[name] = job_brief(connection, name).state
    return states


def _unlock(path: Path) -> "SharedKey":
    from site_agent.keyfile import KeyFile

    return KeyFile.read(path).unlock(ask_passphrase())
