from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from fedmore.cli.options import Assignments, Json, Rounds, TaskName, job_values
from fedmore.cli.output import note, note_skipped, say, say_json


def simulate(
    task: TaskName,
    data: Annotated[
        list[Path] | None,
        typer.Option(
            help="One folder is split by patient; several are a site each; none is synthetic."
        ),
    ] = None,
    sites: Annotated[int | None, typer.Option(help="How many sites. Left out, it is 3.")] = None,
    rounds: Rounds = None,
    assignments: Assignments = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for results. Left out, a new one in fedmore-runs."),
    ] = None,
    start_from: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="An earlier simulation's --out, to go on from its model."
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The coordinator's. Left out, a free one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a whole federation on this machine, with real processes and mutual TLS."""
    from fedmore.cli.progress import live_progress, say_result
    from fedmore.simulation.plan import Plan
    from fedmore.simulation.run import require_unused, run

    plan = Plan.make(job_values(task, rounds, assignments), data or [], sites, start_from)
    out = out or Path("fedmore-runs", f"{task}-{datetime.now().astimezone():%Y%m%d-%H%M%S}")
    require_unused(out)
    note_skipped(plan.skipped)
    note(f"Starting {len(plan.shares)} sites on {'synthetic' if plan.synthetic else 'your'} data.")
    if len(plan.shares) == 2:
        note("With two sites, each could work out the other's update.")
    try:
        with live_progress() as show:
            result = run(plan, out, port, show)
    except KeyboardInterrupt:
        note("Interrupted. Its processes have stopped, and there is no model.")
        raise
    if as_json:
        say_json(result.document())
    else:
        say_result(result.report)
        say(f"Model ({result.parameters:,} parameters): {result.model}")
