"""The results of a cross-validation's folds as one: their mean, and their spread."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from fedmore.protocol.figures import Confusion, Curve, Figures, Metrics, flattened, significant
from fedmore.protocol.status import Coverage, Result

_CONSTANTS = {"data_range_hu"}


def over_folds(results: Mapping[int, Result]) -> Result:
    """By the fold's number. A site counts as covered only if it is in every fold."""
    first, *others = results.values()
    if not others:
        return first
    reasons: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    by_site = defaultdict(list)
    for number, result in results.items():
        for site, why in result.coverage.gaps.items():
            reasons[site][why].append(str(number))
        for site, figures in result.by_site.items():
            by_site[site].append(figures)
    gaps = {
        site: " ".join(f"In fold {', '.join(folds)}: {why}" for why, folds in reasons[site].items())
        for site in sorted(reasons)
    }
    everywhere = set.intersection(*(set(result.coverage.sites) for result in results.values()))
    for site in {s for r in results.values() for s in r.coverage.sites} - everywhere - gaps.keys():
        gaps[site] = "It is not in every fold."
    pooled = [result.overall for result in results.values() if result.overall]
    snapshots = defaultdict(set)
    for site, digest in (item for r in results.values() for item in r.snapshots.items()):
        snapshots[site].add(digest)
    return Result(
        model=first.model,
        overall=_mean(pooled) if pooled else None,
        coverage=Coverage(sites=sorted(everywhere), gaps=gaps),
        by_site={site: _mean(by_site[site]) for site in sorted(by_site)},
        snapshots={site: " and ".join(sorted(digests)) for site, digests in snapshots.items()},
    )


def _mean(folds: Sequence[Figures]) -> Figures:
    """Scores are averaged, and counts added. What is not alike in every fold is left out."""
    each = [flattened(figures.metrics) for figures in folds]
    everywhere = set.intersection(*map(set, each))
    unlike = {name.partition("/")[0] for found in each for name in found.keys() - everywhere}
    metrics: Metrics = {}
    spreads: dict[str, float] = {}
    for name in each[0]:
        head, _, key = name.partition("/")
        if head in unlike:
            continue
        values = [found[name] for found in each]
        if isinstance(values[0], int):
            value: Any = values[0] if name in _CONSTANTS else sum(values)
        else:
            # A mean of rounded figures is no more exact than they are.
            is_rounded = all(significant(v) == v for v in values)
            value = significant(fmean(values)) if is_rounded else fmean(values)
            spreads |= {name: stdev(values)} if values[1:] else {}
        metrics[head] = metrics.get(head, {}) | {key: value} if key else value
    confusion = _added([figures.confusion for figures in folds if figures.confusion])
    if confusion and "confusion" in folds[0].metrics:
        metrics["confusion"] = confusion.counts
    return Figures(
        metrics=metrics,
        ranking=folds[0].ranking,
        spreads=spreads,
        titles=folds[0].titles,
        curves=_overlaid(folds),
        confusion=confusion,
    )


def _added(matrices: Sequence[Confusion]) -> Confusion | None:
    if len({matrix.names for matrix in matrices}) != 1:
        return None
    counts = np.sum([matrix.counts for matrix in matrices], axis=0)
    return Confusion(names=matrices[0].names, counts=counts.tolist())


def _overlaid(folds: Sequence[Figures]) -> list[Curve]:
    """Each fold's first line, which is the model's."""
    alike = defaultdict(list)
    for curve in (curve for figures in folds for curve in figures.curves):
        alike[curve.title].append(curve)
    return [
        curves[0].model_copy(
            update={
                "title": f"{title}, a line for each fold",
                "lines": {str(n): next(iter(c.lines.values())) for n, c in enumerate(curves, 1)},
            }
        )
        for title, curves in alike.items()
    ]
