import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedmore.cli.options import (
    OPERATOR_FOLDER,
    Assignments,
    Json,
    OperatorFolder,
    Rounds,
    TaskName,
    given,
    group,
    job_values,
)
from fedmore.cli.output import HEADLINE_METRICS, describe_metrics, note, say, say_json, say_table
from fedmore.errors import FedmoreError

if TYPE_CHECKING:
    from fedmore.operator import Operator
    from fedmore.status import JobReport

app = group("Submit, follow and cancel jobs, as an operator.")


@app.command()
def submit(
    task: TaskName,
    rounds: Rounds = None,
    assignments: Assignments = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="JOB", help="An earlier job, to go on from its model.")
    ] = None,
    as_json: Json = False,
    folder: OperatorFolder = OPERATOR_FOLDER,
) -> None:
    """Queue a job, and print its name."""
    from tasks.registry import continuing, resolve_settings

    values = job_values(task, rounds, assignments) | given(start_from=start_from)
    settings = resolve_settings(values)
    if settings.start_from:
        with _operator(folder) as operator:
            settings = continuing(operator.report(settings.start_from).status.settings, values)
    settings.require_complete()
    with _operator(folder) as operator:
        job = operator.submit(settings)
    note(f"Queued. Follow it with 'fedmore job watch {job}'.")
    say_json({"job": job}) if as_json else say(job)


@app.command("list")
def list_jobs(as_json: Json = False, folder: OperatorFolder = OPERATOR_FOLDER) -> None:
    """Show the sites and the jobs."""
    from fedmore.cli.progress import obstacles

    with _operator(folder) as operator:
        overview = operator.overview()
    if as_json:
        return say_json(overview.model_dump(mode="json"))
    sites = [(site, "yes" if connected else "no") for site, connected in overview.sites.items()]
    say_table([("site", "connected"), *sites])
    say()
    jobs = [
        (
            status.job,
            status.state,
            f"{status.rounds_done}/{status.settings['rounds']}",
            "synthetic" if status.synthetic else "",
            describe_metrics(status.test, HEADLINE_METRICS) if status.test else status.detail,
        )
        for status in overview.jobs
    ]
    say_table([("job", "state", "rounds", "", ""), *jobs])
    for status in overview.jobs:
        if status.refusals:
            say("\n" + "\n".join(obstacles(status)))
    return None


@app.command()
def watch(
    job: Annotated[
        str | None, typer.Argument(help="Left out, the one that is running, or else the last.")
    ] = None,
    as_json: Json = False,
    folder: OperatorFolder = OPERATOR_FOLDER,
) -> None:
    """Follow a job to its end. Stopping this does not stop the job."""
    from fedmore.cli.progress import live_progress, say_result
    from fedmore.status import State

    with _operator(folder) as operator, live_progress() as show:
        for report in _follow_through_outages(operator, job or _current_job(operator)):
            show(report)
    status = report.status
    if as_json:
        say_json(report.model_dump(mode="json"))
    if status.state != State.FINISHED:
        raise FedmoreError(f"The job {status.job} is over: {status.state}, {status.detail}")
    if not as_json:
        say_result(report)
        say(f"Each of its sites can now run 'fedmore site export {status.job}'.")


@app.command()
def cancel(
    job: Annotated[str, typer.Argument(help="Its name, from 'job list'.")],
    folder: OperatorFolder = OPERATOR_FOLDER,
) -> None:
    """End a job. Sites can still export the last round that it finished."""
    with _operator(folder) as operator:
        operator.cancel(job)
    say(f"Cancelled {job}.")


@contextmanager
def _operator(folder: Path) -> Iterator["Operator"]:
    from fedmore.operator import Operator

    with Operator.open(folder) as operator:
        operator.check_in()
        yield operator


def _current_job(operator: "Operator") -> str:
    if not (jobs := operator.overview().jobs):
        raise FedmoreError("There is no job yet.", "Start one with 'fedmore job submit'.")
    return next((status for status in jobs if not status.state.has_ended), jobs[-1]).job


def _follow_through_outages(operator: "Operator", job: str) -> Iterator["JobReport"]:
    from fedmore.rpc.connection import UnreachableError

    reachable = True
    while True:
        try:
            for report in operator.follow(job):
                reachable = True
                yield report
        except UnreachableError:
            if reachable:
                note("The coordinator does not answer. Trying again until it does.")
            reachable = False
            time.sleep(1)
        else:
            return
