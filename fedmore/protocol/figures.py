"""Figures: what sites publish of an evaluation, and all that the coordinator learns of it."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedmore.validation import Strict

Metrics = dict[str, Any]
"""Scores are floats and counts are integers. Either may have a value for each of several keys."""
Interval = tuple[float, float]
Intervals = dict[str, Interval]
"""By a metric's name, or NAME/KEY for one that has keys."""
Direction = Literal["higher", "lower"]

Label = Annotated[str, Field(pattern=r"^[\w .,:;%'/-]{0,200}$")]
Number = Annotated[int, Field(ge=0, le=2**50)] | Annotated[float, Field(ge=-1e100, le=1e100)]
Coordinate = Annotated[float, Field(ge=0, le=1e15)]


class Curve(Strict):
    """Shares from 0 to 1, over x from 0 to `x_end`."""

    title: Label
    x_label: Label
    lines: dict[Label, Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=1)]] = Field(
        min_length=1
    )
    x_end: float = Field(default=1.0, gt=0, le=1e15)
    has_diagonal: bool = False


class Confusion(Strict):
    names: tuple[Label, ...]
    counts: list[list[Annotated[int, Field(ge=0)]]]
    """A row for each true class, and a column for each predicted one."""

    @model_validator(mode="after")
    def _is_square(self) -> Self:
        if {len(self.counts), *map(len, self.counts)} != {len(self.names)}:
            raise ValueError("the confusion matrix needs a row and a column for each class")
        return self


class Ranking(Strict):
    """How to read a kind of figures, which only the task's totals know."""

    headline: tuple[Label, ...] = ()
    """The scores that lead a report."""
    better: dict[Label, Direction] = Field(default_factory=dict)
    """A score that is not here has no known direction, and cannot pick a round."""

    def is_better(self, name: str, new: float, old: float) -> bool:
        return {"lower": new < old, "higher": new > old}.get(self.better.get(name, ""), False)


class Figures(Strict):
    metrics: dict[Label, Number | dict[Label, Number] | list[list[int]]]
    ranking: Ranking
    intervals: dict[Label, Interval] = Field(default_factory=dict)
    spreads: dict[Label, float] = Field(default_factory=dict)
    """For a mean over folds, the standard deviation between them, in place of an interval."""
    titles: dict[Label, Label] = Field(default_factory=dict)
    """For each table, by the first of the metrics with keys that it holds."""
    curves: list[Curve] = Field(default_factory=list)
    confusion: Confusion | None = None

    @property
    def samples(self) -> int:
        return int(flattened(self.metrics).get("samples", 0))

    @property
    def headline(self) -> list[str]:
        return [name for name in self.ranking.headline if name in scores(self.metrics)]


def scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Those that are one number each, and say how good a model is."""
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


def tables(metrics: Mapping[str, Any]) -> list[dict[str, dict[str, float]]]:
    """Those that have a value for each of several keys. Those that share keys share a table."""
    found: list[dict[str, dict[str, float]]] = []
    for name, column in metrics.items():
        if isinstance(column, dict) and column:
            alike = (t for t in found if any(column.keys() & other for other in t.values()))
            if table := next(alike, None):
                table[name] = column
            else:
                found.append({name: column})
    return found


def flattened(metrics: Mapping[str, Any]) -> dict[str, float]:
    """With NAME/KEY for those that have keys."""
    keyed = ((n, column) for n, column in metrics.items() if isinstance(column, dict))
    single = {name: v for name, v in metrics.items() if isinstance(v, int | float)}
    return single | {f"{name}/{key}": v for name, column in keyed for key, v in column.items()}


def significant(value: float) -> float:
    """With the three digits that a site publishes."""
    return float(f"{value:.3g}")


def figure(value: float) -> str:
    """Published figures have three digits, and must not seem to have more."""
    if isinstance(value, int):
        return str(value)
    if value and significant(value) == value and abs(value) < 1000:
        return f"{value:#.3g}".rstrip(".")
    return f"{value:.4f}" if abs(value) >= 0.001 or not value else f"{value:.2g}"
