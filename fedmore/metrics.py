"""What metrics' names say: which lead a report, and which way is better."""

import re
from collections.abc import Mapping
from typing import Any

COUNTS = ("samples", "masses", "reporting_sites", "data_range_hu")

_HEADLINE = ("accuracy", "auc", "mean_mape", "psnr", "ssim", "mean_sensitivity")
_LOWER_IS_BETTER = re.compile(
    r"loss|error|distance|hausdorff|(?<![a-z])(brier|mape|mae|r?mse|rms|nll|hd|assd)(?![a-z])"
)


def scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Those that are one number each, and say how good a model is."""
    return {n: v for n, v in metrics.items() if isinstance(v, int | float) and n not in COUNTS}


def headline(metrics: Mapping[str, Any]) -> list[str]:
    return [name for name in _HEADLINE if name in metrics] or list(scores(metrics))[:2]


def is_lower_better(name: str) -> bool:
    return bool(_LOWER_IS_BETTER.search(name))


def is_better(name: str, new: float, old: float) -> bool:
    return new < old if is_lower_better(name) else new > old


def best_of(name: str) -> str:
    return f"the {'lowest' if is_lower_better(name) else 'highest'} validation {name}"


def tables(metrics: Mapping[str, Any]) -> list[dict[str, dict[str, float]]]:
    """Those that have a value for each of several keys. Those that share keys share a table."""
    found: list[dict[str, dict[str, float]]] = []
    for name, column in metrics.items():
        if isinstance(column, dict):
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


def figure(value: float) -> str:
    if isinstance(value, int):
        return str(value)
    return f"{value:.4f}" if abs(value) >= 0.001 or not value else f"{value:.2g}"
