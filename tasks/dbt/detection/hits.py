"""Which findings hit which masses. Boxes are in the source's pixels and slices."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from tasks.dbt.view import Boxes, Point

Rule = Callable[[Point, Boxes, int], NDArray[np.bool_]]
"""Given how far a finding's centre is from each mass's, and the number of slices."""

_DBTEX_LEAST_PIXELS = 100


def strict(offsets: Point, masses: Boxes, slices: int) -> NDArray[np.bool_]:
    """The centre lies inside the box."""
    return np.asarray((np.abs(offsets) <= masses[:, 1] / 2).all(1))


def dbtex(offsets: Point, masses: Boxes, slices: int) -> NDArray[np.bool_]:
    """Within half the diagonal or 100 pixels, and within a quarter of the slices."""
    reach = np.maximum(np.hypot(*masses[:, 1, 1:].T) / 2, _DBTEX_LEAST_PIXELS)
    return np.asarray((np.hypot(*offsets[:, 1:].T) <= reach) & (abs(offsets[:, 0]) <= slices / 4))


RULES: dict[str, Rule] = {"strict": strict, "dbtex": dbtex}


def judge(
    found: Boxes, scores: Sequence[float], masses: Boxes, slices: int, rule: Rule
) -> tuple[list[float], list[float]]:
    """The best score on each mass that is hit, and the scores of the findings that hit none."""
    best: dict[int, float] = {}
    false = []
    for centre, score in zip(found[:, 0], scores, strict=True):
        offsets = centre - masses[:, 0]
        if (hit := rule(offsets, masses, slices)).any():
            nearest = int(np.where(hit, np.linalg.norm(offsets, axis=1), np.inf).argmin())
            best[nearest] = max(score, best.get(nearest, 0))
        else:
            false.append(score)
    return list(best.values()), false
