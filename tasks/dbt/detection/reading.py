"""From the views of a study to the findings in each."""

from collections.abc import Sequence
from dataclasses import dataclass

from tasks.base import Infer
from tasks.dbt.detection.findings import Finding, find_modes
from tasks.dbt.detection.fusion import fuse, partners
from tasks.dbt.detection.matching import PlacedView
from tasks.dbt.detection.search import response_to
from tasks.dbt.formulas import HALF_PEAK_WIDTH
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
    share = 1 if settings.learns_outlines else HALF_PEAK_WIDTH
    alone = [find_modes(response_to(v, infer, settings.window), v.extent, share) for v in views]
    placed = list(map(PlacedView, views))
    readings = [
        Reading(view, found, found, None) for view, found in zip(placed, alone, strict=True)
    ]
    for own, other in partners(views).items():
        fused = fuse(alone[own], placed[own], alone[other], placed[other])
        readings[own] = Reading(placed[own], alone[own], fused, placed[other])
    return readings
