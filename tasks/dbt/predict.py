"""Findings in new files: rows to print, DBTex's table, and a picture of each view."""

import csv
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fedmore.errors import FedmoreError
from fedmore.system.files import unused_path
from fedmore.system.spreadsheets import for_spreadsheet
from tasks.base import Infer, Output
from tasks.catalogue import Skipped, Unusable, or_unusable
from tasks.dbt.data.entries import Entry
from tasks.dbt.data.listing import entries_to_search
from tasks.dbt.data.loading import view_of_stack
from tasks.dbt.data.names import ViewName
from tasks.dbt.data.stacks import open_stack
from tasks.dbt.detection.confidence import Confidence
from tasks.dbt.detection.findings import Finding, as_boxes
from tasks.dbt.detection.matching import PlacedView
from tasks.dbt.detection.reading import Reading, read_views
from tasks.dbt.settings import DbtSettings
from tasks.dbt.view import AIR

DBTEX_COLUMNS = (
    "PatientID",
    "StudyUID",
    "View",
    "X",
    "Width",
    "Y",
    "Height",
    "Z",
    "Depth",
    "Score",
)

_TITLE_LETTERS = 50
_NO_FINDING = dict.fromkeys(
    ("score", "probability", "slice", *"xyz", "width", "height", "depth", "o_clock", "nipple_mm")
)

Row = dict[str, Any]


class _FindingRow(dict[str, Any]):
    brief_columns = (
        "path",
        "view",
        "score",
        "probability",
        "slice",
        "o_clock",
        "nipple_mm",
        "picture",
        "caution",
    )
    """Those that are printed as text, since all are too many for a table."""


MOST_SHOWN = 3

_INCHES_HIGH = 6
_WHITE = 4.0
_MARK = "#ffb000"


def predict_files(
    infer: Infer, settings: DbtSettings, paths: Sequence[Path], output: Output
) -> Iterator[Row | Skipped]:
    if output.format:
        raise FedmoreError("The task dbt writes a table and pictures.", "Leave out --format.")
    studies: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    found = (or_unusable(path, entries_to_search(path, settings.patient)) for path in paths)
    for entry in chain.from_iterable(found):
        if isinstance(entry, Skipped):
            yield entry
        else:
            studies[entry.patient, entry.study].append(replace(entry, boxes=[], masks=[]))
    rows, confidence = [], Confidence.of(infer)
    for study in studies.values():
        for result in _search_study(infer, confidence, settings, study, output.folder):
            rows += [] if isinstance(result, Skipped) else [result]
            yield result
    if rows:
        _write_dbtex_table(unused_path(output.folder, "predictions", ".csv"), rows)


def _search_study(
    infer: Infer, confidence: Confidence, settings: DbtSettings, entries: list[Entry], folder: Path
) -> Iterator[Row | Skipped]:
    loaded = []
    for entry in entries:
        try:
            stack = open_stack(entry.path)
            loaded.append((entry, stack, *view_of_stack(stack, entry, settings)))
        except FedmoreError as error:
            yield Unusable(entry.path, str(error))
    readings = read_views([view for *_, view, _ in loaded], infer, settings)
    names = _told_apart(orientation.name for *_, orientation in loaded)
    for (entry, stack, _, orientation), reading, view in zip(loaded, readings, names, strict=True):
        name = f"{entry.patient} {view}".strip()
        folder.mkdir(parents=True, exist_ok=True)
        picture = unused_path(folder, re.sub(r"[^\w-]+", "_", name)[:100], ".png")
        doubts = orientation.doubt, confidence.caution(reading.placed.view)
        caution = "; ".join(filter(None, doubts))
        title = "\n".join([name, *textwrap.wrap(caution, _TITLE_LETTERS)])
        draw_overlay(reading.placed, reading.findings, title).savefig(picture)
        is_measured = bool(stack.pixel_mm) and not orientation.doubt
        described = [_describe(f, reading, is_measured, confidence) for f in reading.findings]
        for finding in described or [_NO_FINDING]:
            yield _FindingRow(
                {
                    "path": str(entry.path),
                    "patient": entry.patient,
                    "study": entry.study,
                    "view": view,
                    "side": {1: "left", -1: "right"}.get(orientation.side),
                    **finding,
                    "two_views": reading.partner is not None,
                    "picture": str(picture),
                    "caution": caution or None,
                }
            )


def _told_apart(names: Iterable[ViewName]) -> Iterator[str]:
    """DBTex knows a volume by its study and view, so a view that was taken again gets a digit."""
    taken: set[ViewName] = set()
    for name in names:
        spare = (replace(name, repeat=str(n)) for n in count(1))
        if name in taken and name.projection:
            name = next(other for other in spare if other not in taken)
        taken.add(name)
        yield str(name)


def _describe(finding: Finding, reading: Reading, is_measured: bool, confidence: Confidence) -> Row:
    """In whole pixels and slices. DBTex takes z + depth / 2 as the number of the central slice."""
    placed, view = reading.placed, reading.placed.view
    centre, size = view.in_source(as_boxes([finding]))[0]
    centre, last = centre - [0.5, 0, 0], view.source_shape - [1, 0, 0]
    size = np.maximum(np.minimum(size, 2 * np.minimum(centre, last - centre)).round(), [0, 1, 1])
    z, y, x = map(int, np.maximum(centre - size / 2, 0).round())
    depth, height, width = map(int, size)
    return {
        "score": round(finding.score, 4),
        "probability": confidence.probability(finding.score),
        "slice": round(centre[0]),
        "x": x,
        "y": y,
        "z": z,
        "width": width,
        "height": height,
        "depth": depth,
        "o_clock": placed.to_clock(finding.centre).hour(view.side) if view.is_placed else None,
        "nipple_mm": round(placed.nipple_mm(finding.centre)) if is_measured else None,
    }


def _write_dbtex_table(path: Path, rows: list[Row]) -> None:
    keys = ("patient", "study", "view", *map(str.lower, DBTEX_COLUMNS[3:]))
    with path.open("w", newline="", encoding="utf-8") as file:
        lines = ([for_spreadsheet(row[key]) for key in keys] for row in rows if row["score"])
        csv.writer(file).writerows([DBTEX_COLUMNS, *lines])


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
            axes.text(x, y - high / 2 - 1, f"score {finding.score:.2f}", color=_MARK, ha="center")
        if view.has_depth:
            number = int(view.source_origin[0] + depth / view.source_mm[0])
            axes.set_title(f"slice {number}", color="white", size=10)
        axes.set(xlim=(0, width)[:: int(np.sign(view.source_mm[2]))], ylim=(height, 0))
        axes.set_axis_off()
    return figure
