"""Line charts, worked out to the coordinates that a template draws as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

Points = Sequence[tuple[float, float]]
Span = tuple[float, float]

WIDTH, HEIGHT, TOP, BOTTOM = 340, 212, 10, 170

_LETTER = 8.5
"""The width of a digit in the widest usual font."""

_MOST_POINTS = 400
_MOST_DOTS = 30


@dataclass(frozen=True)
class Line:
    name: str
    path: str
    dots: Points


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]
    has_diagonal: bool
    left: float
    right: float


def line_chart(
    title: str,
    x_label: str,
    series: Mapping[str, Points],
    x_span: Span | None = None,
    y_span: Span | None = None,
    *,
    from_zero: bool = False,
    diagonal: bool = False,
) -> Chart:
    """Without an `x_span`, x counts rounds."""
    xs, ys = zip(*(point for points in series.values() for point in points), strict=True)
    x_ticks = _ticks(*x_span) if x_span else _ticks(0, max(*xs, 4), whole=True)
    y_ticks = _ticks(*(y_span or (0 if from_zero else min(ys), max(ys))))
    x_labels, y_labels = _labels(x_ticks), _labels(y_ticks)
    left = 8 + _LETTER * max(*map(len, y_labels), len(x_labels[0]) / 2)
    right = WIDTH - 2 - _LETTER * len(x_labels[-1]) / 2
    room = (right - left) / (len(x_ticks) - 1)
    every = math.ceil(_LETTER * (max(map(len, x_labels)) + 1) / room)

    def place(x: float, y: float) -> tuple[float, float]:
        return _scale(x, x_ticks, left, right), _scale(y, y_ticks, BOTTOM, TOP)

    lines = []
    for name, points in series.items():
        step = -(-len(points) // _MOST_POINTS) or 1
        placed = [place(*point) for point in (*points[:-1:step], *points[-1:])]
        path = " ".join(f"{x},{y}" for x, y in placed)
        lines.append(Line(name, path, placed if len(placed) <= _MOST_DOTS else []))
    return Chart(
        title,
        x_label,
        [(place(x, 0)[0], label) for x, label in zip(x_ticks, x_labels, strict=True)][::every],
        [(place(0, y)[1], label) for y, label in zip(y_ticks, y_labels, strict=True)],
        lines,
        diagonal,
        left,
        right,
    )


def _ticks(low: float, high: float, whole: bool = False) -> list[float]:
    """Round numbers that span the range."""
    if math.isclose(low, high, rel_tol=1e-4, abs_tol=1e-12):
        # A share that stays at 1 should not seem able to rise.
        low, high = low - abs(low) / 10, high + (abs(high) or 1) / 10 * (high != 1)
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(n * power for n in (1, 2, 5, 10) if n * power >= (high - low) / 5.001)
    step = max(step, 1) if whole else step
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [index * step for index in range(first, last + 1)]


def _labels(ticks: list[float]) -> list[str]:
    """With as many decimals as tell them apart."""
    decimals = max(-math.floor(math.log10(ticks[1] - ticks[0]) + 1e-9), 0)
    if decimals > 6 or max(map(abs, ticks)) >= 1e7:
        return [f"{tick:.6g}" for tick in ticks]
    return [f"{tick:,.{decimals}f}" for tick in ticks]


def _scale(value: float, ticks: list[float], start: float, end: float) -> float:
    return round(start + (end - start) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)
