"""From the views of a study to the findings in each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tasks.base import Infer
from tasks.dbt.detection.findings import LEAST_SCORE, Finding, find_modes
from tasks.dbt.detection.fusion import fuse, partners
from tasks.dbt.detection.matching import PlacedView
from tasks.dbt.detection.search import response_to
from tasks.dbt.formulas import HALF_PEAK_WIDTH
from tasks.dbt.model import SHARPENING
from tasks.dbt.settings import DbtSettings
from tasks.dbt.view import View


@dataclass(frozen=True)
class Reading:
    placed: PlacedView
    alone: list[Finding]
    findings: list[Finding]
    """After fusion. Without a second view, they are those that it gave alone."""
    partner: PlacedView | None


def read_views(views: Sequence[View], infer: Infer, settings: DbtSettings) -> list[Reading]:
    alone = [_findings_in(view, infer, settings) for view in views]
    placed = list(map(PlacedView, views))
    readings = [
        Reading(view, found, found, None) for view, found in zip(placed, alone, strict=True)
    ]
    for own, other in partners(views).items():
        fused = fuse(alone[own], placed[own], alone[other], placed[other])
        readings[own] = Reading(placed[own], alone[own], fused, placed[other])
    return readings


def _findings_in(view: View, infer: Infer, settings: DbtSettings) -> list[Finding]:
    share = 1 if settings.learns_outlines else HALF_PEAK_WIDTH
    # A sharpened response places a finding well, but would leave faint ones without a score.
    power = 1 if settings.network == "thesis" else SHARPENING
    response = response_to(view, infer, settings.window)
    found = find_modes(response, view.extent, share, LEAST_SCORE**power)
    return [replace(finding, score=finding.score ** (1 / power)) for finding in found]
