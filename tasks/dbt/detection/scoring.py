"""Totals of how well findings agree with the marked masses."""

from collections.abc import Sequence

import numpy as np

from fedmore.totals import DetectionTotals
from tasks.dbt.detection import hits
from tasks.dbt.detection.baselines import BASELINES
from tasks.dbt.detection.findings import Finding, as_boxes
from tasks.dbt.detection.matching import PlacedView
from tasks.dbt.detection.reading import Reading
from tasks.dbt.view import View


def score_reading(reading: Reading) -> DetectionTotals:
    view = reading.placed.view
    judged = {
        name: judge_findings(reading.findings, view, rule) for name, rule in hits.RULES.items()
    }
    judged["single_view"] = judge_findings(reading.alone, view, hits.strict)
    errors = match_error(reading.placed, reading.partner) if reading.partner else {}
    return DetectionTotals.count(len(view.masses), judged, errors)


def score_baselines(view: View) -> DetectionTotals:
    judged = {
        name: judge_findings(detect(view), view, hits.strict) for name, detect in BASELINES.items()
    }
    return DetectionTotals.count(len(view.masses), judged)


def match_error(source: PlacedView, target: PlacedView) -> dict[str, float]:
    """Only where each view has one mass, since tables do not say which boxes are the same."""
    if not len(source.view.masses) == len(target.view.masses) == 1:
        return {}
    error = source.match(source.view.masses[0, 0], target) - target.view.masses[0, 0]
    side = "left" if source.view.side > 0 else "right"
    return {
        f"{side}_{'mlo_to_cc' if source.view.angle else 'cc_to_mlo'}": float(np.linalg.norm(error))
    }


def judge_findings(
    findings: Sequence[Finding], view: View, rule: hits.Rule
) -> tuple[list[float], list[float]]:
    found, masses = view.in_source(as_boxes(findings)), view.in_source(view.masses)
    return hits.judge(found, [f.score for f in findings], masses, int(view.source_shape[0]), rule)
