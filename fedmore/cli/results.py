"""How jobs ended, as text."""

from collections.abc import Sequence

from coordinator.report import tables
from coordinator.report.experiments import OWN, Experiment
from fedmore import metrics
from fedmore.cli.output import count, describe_metrics, say, say_table
from fedmore.status import JobRecord
from fedmore.totals import Totals


def say_results(experiments: Sequence[Experiment]) -> None:
    for experiment in experiments:
        for record in experiment.records:
            say(_ending(record))
        if not (totals := experiment.overall()):
            say(f"There are no figures: no site has enough {experiment.data} to report on.")
        elif len(experiments) == 1:
            _say_metrics(experiment, totals)
        is_evaluation = experiment.records[0].status.evaluation
        if OWN in experiment.results or experiment.outsiders or is_evaluation:
            _say_tables([*tables.by_site(experiment), *tables.cross_site(experiment)])
        for gap in experiment.gaps:
            say(f"{gap.site} has no figures for the model '{gap.model}': {gap.reason}")
    _say_tables(list(tables.comparison(experiments)))


def _ending(record: JobRecord) -> str:
    status = record.status
    if subject := status.evaluation:
        return f"{status.job} evaluated round {subject.aggregate.round} of {subject.job}."
    seconds = sum(row.seconds for row in record.rounds)
    line = f"The job {status.job} finished {count(status.rounds_done, 'round')} in {seconds:.0f} s."
    return f"{line} {status.describe_model()}".rstrip()


def _say_metrics(experiment: Experiment, totals: Totals) -> None:
    found, intervals = totals.metrics(), totals.intervals()
    say(f"On {experiment.data}{experiment.coverage}: {describe_metrics(found)}.")
    if names := [name for name in metrics.headline(found) if name in intervals]:
        ranges = (f"{name} {' to '.join(map(metrics.figure, intervals[name]))}" for name in names)
        say(f"With 95% confidence: {', '.join(ranges)}.")
    for columns in metrics.tables(found):
        keys = dict.fromkeys(key for column in columns.values() for key in column)
        rows = (
            [k, *(metrics.figure(c[k]) if k in c else "" for c in columns.values())] for k in keys
        )
        say_table([["", *columns], *rows])


def _say_tables(shown: Sequence[tables.Table]) -> None:
    for table in shown:
        say(f"\n{table.title}:")
        rows = ([f"{c.text} ({c.note})" if c.note else c.text for c in row] for row in table.rows)
        say_table([table.header, *rows])
    if shown:
        say()
