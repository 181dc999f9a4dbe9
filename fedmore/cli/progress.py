"""Showing a job as it runs, and how it ended."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.status import Status
from rich.text import Text

from fedmore.cli.output import (
    describe_metrics,
    note,
    note_skipped,
)
from fedmore.protocol.status import JobReport, JobStatus, RoundReport, State

_SECONDS_BETWEEN_LINES = 5


def note_progress() -> Callable[[int, int], None]:
    """For reading many files: a line now and then, with the time that is left."""
    started = said_at = time.monotonic()

    def show(done: int, total: int) -> None:
        nonlocal started, said_at
        if (now := time.monotonic()) > said_at + _SECONDS_BETWEEN_LINES and done < total:
            said_at, left = now, (now - started) * (total - done) / done
            note(f"Read {done:,} of {total:,}; about {timedelta(seconds=round(left))} to go.")
        started = now if done == total else started

    return show


class Progress:
    """A line for each round and each hold-up, and on a terminal a spinner for the rest."""

    tell, skip = staticmethod(note), staticmethod(note_skipped)

    def __init__(self, spinner: Status) -> None:
        self._spinner = spinner
        self._rounds: list[RoundReport] = []
        self._obstacles: set[str] = set()
        self._gaps: dict[str, str] = {}

    def show(self, report: JobReport) -> None:
        status = report.status
        self._spinner.update(Text(status.detail))
        for row in report.rounds[max(min(len(self._rounds), len(report.rounds)) - 2, 0) :]:
            if self._rounds[row.round - 1 : row.round] != [row]:
                note(_describe_round(row, status) + self._new_gaps(row))
                self._obstacles = {_declines(*entry) for entry in row.left_out.items()}
        self._rounds = [] if status.state.has_ended else report.rounds
        for obstacle in obstacles(status):
            if obstacle not in self._obstacles:
                note(obstacle)
                self._obstacles.add(obstacle)

    def _new_gaps(self, row: RoundReport) -> str:
        """A site that is too small for validation is so in every round, and is named once."""
        if not row.validation_coverage:
            return ""
        known, self._gaps = self._gaps | row.left_out, row.validation_coverage.gaps
        new = ((site, why) for site, why in self._gaps.items() if known.get(site) != why)
        return "".join(f"\n  validation without {site}: {why}" for site, why in new)


@contextmanager
def live_progress() -> Iterator[Progress]:
    with Console(stderr=True).status("starting") as spinner:
        yield Progress(spinner)


def obstacles(status: JobStatus) -> list[str]:
    lines = [_declines(site, refusal.reason) for site, refusal in status.refusals.items()]
    held_up = status.state in {State.WAITING, State.QUEUED, State.PAUSED} and status.detail
    return [f"{status.state.capitalize()}: {status.detail}.", *lines] if held_up else lines


def _declines(site: str, reason: str) -> str:
    return f"{site} declines: {reason}"


def _describe_round(row: RoundReport, status: JobStatus) -> str:
    rounds = status.settings["rounds"]
    line = f"Round {row.round:>{len(str(rounds))}}/{rounds}  {row.seconds:5.1f} s"
    line += f"  {len(row.sites)} sites"
    if row.validation:
        data = "synthetic validation" if status.synthetic else "validation"
        if row.validation_coverage and row.validation_coverage.gaps:
            data += f" from {row.validation_coverage.label}:"
        names = dict.fromkeys([*status.ranking.headline, "loss"])
        line += f"  {data} {describe_metrics(row.validation, names)}"
    return line + "".join(f"\n  without {site}: {why}" for site, why in row.left_out.items())
