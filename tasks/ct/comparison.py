"""The same test slices as each CT method reconstructs them. These stay at the site."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from fedmore.errors import FedmoreError
from tasks.base import Tensors, TrainedModel
from tasks.catalogue import Catalogue, Split
from tasks.ct.baselines import Method, few_enough, tune_baselines
from tasks.ct.data import fitted_images
from tasks.ct.quality import psnr
from tasks.ct.task import Ct, as_method

REFERENCE = "reference"
WINDOW_HU = (-500, 200)

_TUNING_SLICES = 4


def reconstruct_by_each(
    models: Sequence[TrainedModel], data: Path, slices: int
) -> dict[str, Tensor]:
    """Images of attenuation over water's, by method: the reference, FBP, TV, then each model."""
    learned: dict[str, Method] = {}
    tasks = []
    for model in models:
        path, task = model.path, model.task
        if not isinstance(task, Ct):
            raise FedmoreError(f"{path} is a model of {task.settings.task}.", "Give one of ct.")
        tasks.append(task)
        scanners = {(each.settings.geometry, each.settings.photons) for each in tasks}
        if len(scanners) > 1:
            raise FedmoreError(
                f"{path} is for another scan than {models[0].path}.",
                "Compare models of one geometry and dose.",
            )
        name = task.settings.method
        learned[f"{name} ({path})" if name in learned else name] = as_method(model.infer)
    first = tasks[0]
    whole = first.scan(data)
    catalogue, *others = (model.in_its_splits(whole) for model in models)
    for other in others:
        tested = {record.patient for record in other.records if record.split == "test"}
        kept = (r for r in catalogue.records if r.split != "test" or r.patient in tested)
        catalogue = replace(catalogue, records=tuple(kept))
    tuning = _spread(first, catalogue, "validation", _TUNING_SLICES)
    tuning = tuning or _spread(first, catalogue, "train", _TUNING_SLICES)
    if not (tuning and (chosen := _spread(first, catalogue, "test", slices))):
        raise FedmoreError(
            f"{data} needs test slices, and others to tune FBP and TV on.",
            "Give the site's whole data. 'fedmore data check ct' shows its splits.",
        )
    geometry = first.settings.geometry
    methods = tune_baselines(*first.scanned(few_enough(tuning, geometry)), geometry) | learned
    sinograms, images = first.scanned(chosen)
    made = {
        n: torch.cat([method(one) for one in sinograms.split(1)]) for n, method in methods.items()
    }
    return {REFERENCE: images, **made}


def draw_comparison(images: dict[str, Tensor]) -> Figure:
    rows, columns = len(images[REFERENCE]), len(images)
    figure = Figure(figsize=(2.6 * columns, 2.8 * rows + 0.3), layout="constrained")
    figure.suptitle(f"Window {WINDOW_HU[0]} to {WINDOW_HU[1]} HU", fontsize="medium")
    grid = figure.subplots(rows, columns, squeeze=False)
    for column, (name, stack) in enumerate(images.items()):
        for row, score in enumerate(psnr(stack, images[REFERENCE])):
            axes = grid[row, column]
            axes.imshow(1000 * (stack[row, 0] - 1), "gray", vmin=WINDOW_HU[0], vmax=WINDOW_HU[1])
            title = name if name == REFERENCE else f"{name}, {score:.1f} dB"
            axes.set_title(title, fontsize="small", parse_math=False)
            axes.set_axis_off()
    return figure


def _spread(task: Ct, catalogue: Catalogue, split: Split, count: int) -> list[Tensors]:
    """Slices from as many patients as there are."""
    by_patient: dict[str, list[Tensor]] = {}
    for record in catalogue.records:
        if record.split == split:
            images = fitted_images(record.path, task.settings.geometry)
            by_patient.setdefault(record.patient, []).extend(images)
    ranked = [
        (rank, image)
        for images in by_patient.values()
        for rank, image in zip(
            np.random.default_rng(0).permutation(len(images)), images, strict=True
        )
    ]
    return [{"image": image} for _, image in sorted(ranked, key=lambda pair: pair[0])[:count]]
