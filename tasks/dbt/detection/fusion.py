"""Weighing each finding by what the other view shows in its place."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tasks.dbt.detection.findings import LEAST_SCORE, Finding
from tasks.dbt.detection.matching import PlacedView
from tasks.dbt.view import View

NEAR_MM = 25.0
"""Between a finding's mapped place and a finding there that bears it out."""
_OTHER_VIEW = 0.4
"""The weight of that finding's score."""


def partners(views: Sequence[View]) -> dict[int, int]:
    """For each view that can be matched, the first of its breast from the other direction."""
    return {
        index: other
        for index, view in enumerate(views)
        for other in reversed(range(len(views)))
        if view.is_placed
        and views[other].is_placed
        and views[other].breast == view.breast
        and bool(views[other].angle) != bool(view.angle)
    }


def fuse(
    findings: Sequence[Finding], view: PlacedView, others: Sequence[Finding], other: PlacedView
) -> list[Finding]:
    """A finding in the other view bears out one in this at most, and the best choose first."""
    fused, unclaimed = [], list(others)
    for finding in findings:
        support = 0.0
        if unclaimed:
            place = view.match(finding.centre, other)
            near = [
                i for i, f in enumerate(unclaimed) if np.linalg.norm(f.centre - place) < NEAR_MM
            ]
            support = unclaimed.pop(near[0]).score if near else 0
        score = finding.score + _OTHER_VIEW * (min(support, finding.score) - finding.score)
        fused += [replace(finding, score=score)] if score >= LEAST_SCORE else []
    return sorted(fused, key=lambda finding: -finding.score)
