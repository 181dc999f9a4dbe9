"""A picture of a view with its findings."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from tasks.dbt.findings import Finding
from tasks.dbt.matching import PlacedView
from tasks.dbt.view import AIR

MOST_SHOWN = 3

_INCHES_HIGH = 6
_WHITE = 4.0
_MARK = "#ffb000"


def draw_overlay(placed: PlacedView, findings: Sequence[Finding], title: str) -> Figure:
    """A panel for each of the best findings, at its slice. A single image has one for them all."""
    view, best = placed.view, findings[:MOST_SHOWN]
    panels = [[finding] for finding in best] if view.has_depth and best else [best]
    _, height, width = view.extent
    figure = Figure(
        (max(len(panels) * _INCHES_HIGH * width / height, 4), _INCHES_HIGH + 0.8),
        facecolor="black",
        layout="constrained",
    )
    figure.suptitle(f"{title}\nnot for diagnosis", color="white", size=10, parse_math=False)
    for axes, shown in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        depth = shown[0].centre[0] if shown else view.extent[0] / 2
        image = view.image[min(int(depth / view.voxel_mm[0]), len(view.image) - 1)]
        axes.imshow(
            image.astype(np.float32), "gray", vmin=AIR, vmax=_WHITE, extent=(0, width, height, 0)
        )
        axes.plot(*placed.anatomy.nipple[::-1], "+", color="cyan")
        for finding in shown:
            (_, y, x), (_, high, wide) = finding.centre, finding.size
            axes.add_patch(
                Rectangle((x - wide / 2, y - high / 2), wide, high, fill=False, color=_MARK)
            )
            axes.text(x, y - high / 2 - 1, f"{finding.score:.2f}", color=_MARK, ha="center")
        if view.has_depth:
            number = int(view.source_origin[0] + depth / view.source_mm[0])
            axes.set_title(f"slice {number}", color="white", size=10)
        axes.set(xlim=(0, width)[:: int(np.sign(view.source_mm[2]))], ylim=(height, 0))
        axes.set_axis_off()
    return figure
