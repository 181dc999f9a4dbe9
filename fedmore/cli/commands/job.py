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
    Purpose,
    Rounds,
    TaskName,
    given,
    group,
    job_values,
)
from fedmore.cli.output import describe_metrics, note, say, say_json, say_table
from fedmore.errors import FedmoreError

if TYPE_CHECKING:
    from fedmore.operator import Operator
    from fedmore.protocol.status import JobReport, JobStatus

app = group("Submit, follow, evaluate and report on jobs, as an operator.")


@app.command()
def submit(
    task: TaskName,
    rounds: Rounds = None,
    assignments: Assignments = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="JOB", help="An earlier job, to go on from its model.")
    ] = None,
    purpose: Purpose = None,
    as_json: Json = False,
    folder: OperatorFolder = OPERATOR_FOLDER,
) -> None:
    """Queue a job, and print its name."""
    from fedmore.cli.offers import require_fitting_offers
    from tasks.registry import jobs_for, resolve_settings

    values = job_values(task, rounds, assignments) | given(start_from=start_from, purpose=purpose)
    earlier = None
    if name := resolve_settings(values).start_from:
        with _operator(folder) as operator:
            earlier = operator.report(name).status.settings
    each = jobs_for(values, earlier)
    if own := [name for name in each[0].site_settings if name in values and name != "missing"]:
        note(
            f"Each site reads its data by the {own[0]} that it gave to 'site add', and not by this."
        )
    with _operator(folder) as operator:
        require_fitting_offers(operator, each[0])
        jobs = list(map(operator.submit, each))
    if jobs[1:]:
        note(f"Queued a job for each fold. 'fedmore job report {' '.join(jobs)}' sums them up.")
    else:
        note(f"Queued. Follow it with 'fedmore job watch {jobs[0]}'.")
    say_json({"job": jobs[0], "jobs": jobs}) if as_json else say("\n".join(jobs))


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
            f"evaluates {status.evaluation.job}"
            if status.evaluation
            else f"{status.rounds_done}/{status.settings['rounds']}",
            "synthetic" if status.synthetic else "",
            _outcome(status),
        )
        for status in overview.jobs
    ]
    say_table([("job", "state", "rounds", "", ""), *jobs])
    for status in overview.jobs:
        if status.refusals:
            say("\n" + "\n".join(obstacles(status)))
    return None


@app.command()
def offers(as_json: Json = False, folder: OperatorFolder = OPERATOR_FOLDER) -> None:
    """Show the data sets that each site offers, and what a job may use of them."""
    from fedmore.cli.offers import say_federation_offers
    from fedmore.protocol.offers import FEDERATION_OFFERS

    with _operator(folder) as operator:
        found = operator.offers()
    say_json(FEDERATION_OFFERS.dump_python(found)) if as_json else say_federation_offers(found)


@app.command()
def watch(
    job: Annotated[
        str | None, typer.Argument(help="Left out, the one that is running, or else the last.")
    ] = None,
    as_json: Json = False,
    folder: OperatorFolder = OPERATOR_FOLDER,
) -> None:
    """Follow a job to its end. Stopping this does not stop the job."""
    with _operator(folder) as operator:
        _see_through(operator, _current_job(operator) if job is None else job, as_json)


@app.command()
def evaluate(
    job: Annotated[str, typer.Argument(help="A job that has ended.")],
    round_number: Annotated[
        int | None, typer.Option("--round", help="A round that it kept. Left out, its model's.")
    ] = None,
    sites: Annotated[
        str, typer.Option(metavar="A,B", help="Wait for these. Left out, those that had it.")
    ] = "",
    split: Annotated[str, typer.Option(help="test or validation.")] = "test",
    purpose: Purpose = None,
    as_json: Json = False,
    folder: OperatorFolder = OPERATOR_FOLDER,
) -> None:
    """Score a kept model again, also at sites that never trained it. It takes its turn."""
    from fedmore.protocol.status import EvaluationRequest
    from fedmore.validation import validate

    values = {"job": job, "round": round_number, "sites": sites, "split": split.lower()}
    request = validate(EvaluationRequest, values | given(purpose=purpose), "the options")
    with _operator(folder) as operator:
        name = operator.evaluate(request)
        note(f"Queued as {name}. Stopping this command does not cancel it.")
        _see_through(operator, name, as_json)


@app.command()
def report(
    jobs: Annotated[
        list[str] | None,
        typer.Argument(help="Several are compared, and folds averaged. Left out, the current one."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new .html file, or a folder. Left out, JOB.html.")
    ] = None,
    as_json: Json = False,
    folder: OperatorFolder = OPERATOR_FOLDER,
) -> None:
    """Write a report as one HTML file, with JSON and CSV beside it."""
    from fedmore.report.experiments import gather
    from fedmore.report.files import report_document, write_report

    if out and out.suffix.lower() in {".csv", ".json", ".pdf", ".xlsx"}:
        raise FedmoreError(
            f"--out names the report's page, not a {out.suffix} file.",
            f"Give {out.with_suffix('.html')}: JSON and CSV are written beside it.",
        )
    with _operator(folder) as operator:
        names = list(dict.fromkeys(jobs or [_current_job(operator)]))
        experiments = gather(map(operator.record, names))
    if out or not as_json:
        if not (out and out.suffix.lower() in {".html", ".htm"}):
            (out := out or Path()).mkdir(parents=True, exist_ok=True)
            out /= f"{names[0]}.html"
        written = f"Wrote {', '.join(map(str, write_report(experiments, out)))}."
        note(written) if as_json else say(written)
    if as_json:
        say_json(report_document(experiments))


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


def _see_through(operator: "Operator", job: str, as_json: bool) -> None:
    from fedmore.cli.progress import live_progress
    from fedmore.cli.results import say_results
    from fedmore.protocol.status import State
    from fedmore.report.experiments import gather

    with live_progress() as progress:
        for report in _follow_through_outages(operator, job):
            progress.show(report)
    status = report.status
    if as_json:
        say_json(report.model_dump(mode="json"))
    if status.state != State.FINISHED:
        raise FedmoreError(f"The job {job} is over: {status.state}, {status.detail}")
    if not as_json:
        say_results(gather([operator.record(job)]))
        if not status.evaluation:
            say(f"Each of its sites can now run 'fedmore site export {job}'.")


def _outcome(status: "JobStatus") -> str:
    if not (status.test and status.coverage):
        return status.detail
    return f"{describe_metrics(status.test, status.ranking.headline)}, from {status.coverage.label}"


def _current_job(operator: "Operator") -> str:
    if not (jobs := operator.overview().jobs):
        raise FedmoreError("There is no job yet.", "Start one with 'fedmore job submit'.")
    return next((status for status in jobs if not status.state.has_ended), jobs[-1]).job


def _follow_through_outages(operator: "Operator", job: str) -> Iterator["JobReport"]:
    from fedmore.protocol.rpc.connection import UnreachableError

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
