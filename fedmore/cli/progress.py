"""Showing a job as it runs, and how it ended."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from fedmore.cli.output import (
    HEADLINE_METRICS,
    count,
    describe_metrics,
    note,
    say,
    say_metric_table,
)
from fedmore.status import JobReport, JobStatus, RoundReport, State


@contextmanager
def live_progress() -> Iterator[Callable[[JobReport], None]]:
    """A line for each round and each hold-up, and on a terminal a spinner for the rest."""
    shown_rounds: list[RoundReport] = []
    shown_obstacles: set[str] = set()

    def show(report: JobReport) -> None:
        status = report.status
        spinner.update(Text(status.detail))
        for row in report.rounds[max(len(shown_rounds) - 2, 0) :]:
            if shown_rounds[row.round - 1 : row.round] != [row]:
                note(_describe_round(row, status))
                shown_obstacles.clear()
        shown_rounds[:] = report.rounds
        for obstacle in obstacles(status):
            if obstacle not in shown_obstacles:
                note(obstacle)
                shown_obstacles.add(obstacle)

    with Console(stderr=True).status("starting") as spinner:
        yield show


def obstacles(status: JobStatus) -> list[str]:
    lines = [f"{site} declines: {refusal.reason}" for site, refusal in status.refusals.items()]
    held_up = status.state in {State.WAITING, State.QUEUED} and status.detail
    return [f"{status.state.capitalize()}: {status.detail}.", *lines] if held_up else lines


def say_result(report: JobReport) -> None:
    status = report.status
    seconds = sum(row.seconds for row in report.rounds)
    say(f"The job {status.job} finished {count(status.rounds_done, 'round')} in {seconds:.0f} s.")
    if status.test:
        data = "synthetic test data" if status.synthetic else "test data"
        say(f"On {data}: {describe_metrics(status.test)}.")
        say_metric_table(status.test)
    else:
        say("There are no test figures: no site has enough test samples to report on.")


def _describe_round(row: RoundReport, status: JobStatus) -> str:
    rounds = status.settings["rounds"]
    line = f"Round {row.round:>{len(str(rounds))}}/{rounds}  {row.seconds:5.1f} s"
    line += f"  {len(row.sites)} sites"
    if row.validation:
        data = "synthetic validation" if status.synthetic else "validation"
        if (reporting := row.validation["reporting_sites"]) != len(row.sites):
            data += f" at {count(reporting, 'site')}:"
        line += f"  {data} {describe_metrics(row.validation, (*HEADLINE_METRICS, 'loss'))}"
    return line + "".join(f"\n  without {site}: {why}" for site, why in row.left_out.items())
