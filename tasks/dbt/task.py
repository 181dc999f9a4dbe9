"""The DBT task."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from fedmore.totals import Totals, pool
from tasks.base import DEFAULT_OUTPUT, Infer, Output, Prediction, Score, Task, Tensors
from tasks.catalogue import Catalogue, Record
from tasks.dbt.data.entries import MARKED, Entry
from tasks.dbt.data.listing import scan_views
from tasks.dbt.data.loading import load_view
from tasks.dbt.detection.reading import read_views
from tasks.dbt.detection.scoring import score_baselines, score_reading
from tasks.dbt.formulas import dice_loss, jaccard_loss
from tasks.dbt.model import UNet, start_from_imagenet
from tasks.dbt.patches import cut_patches
from tasks.dbt.predict import predict_files
from tasks.dbt.settings import DbtSettings
from tasks.dbt.synthetic.cohort import write_phantoms
from tasks.dbt.view import View
from tasks.nn.channels_last import with_channels_last
from tasks.nn.vgg import require_weights


class Dbt(Task[DbtSettings]):
    independent_records = True
    gains_from_bfloat16 = True
    weight_bound = 32.0
    synthetic_samples = 360

    def require_resources(self) -> None:
        if self.settings.encoder == "vgg16" and not self.settings.start_from:
            require_weights("vgg16")

    def scan(self, path: Path) -> Catalogue:
        return replace(scan_views(path, self.settings.patient), sufficient_labels=MARKED)

    def preparation(self) -> dict[str, Any]:
        scale = self.settings.model_dump(include={"pixel_mm", "slice_mm", "picture_height_mm"})
        return {"reader": 2, **scale}

    def prepare(self, record: Record) -> Iterator[Tensors]:
        yield load_view(Entry.from_record(record), self.settings)[0].to_sample()

    def augment(self, sample: Tensors, random: Generator) -> Tensors:
        return cut_patches(View.from_sample(sample), self.settings, random)

    def collate(self, samples: Sequence[Tensors]) -> Tensors:
        return {name: torch.cat([sample[name] for sample in samples]) for name in samples[0]}

    def group_for_evaluation(
        self, samples: Iterator[Tensors], count: int
    ) -> Iterator[list[Tensors]]:
        # By study, since which breast a view shows may be known only from its pixels.
        return (list(views) for _, views in groupby(samples, lambda sample: int(sample["study"])))

    def synthesise(self, folder: Path, samples: int, seed: int) -> None:
        write_phantoms(folder, samples, seed)

    def build_model(self) -> nn.Module:
        return with_channels_last(UNet(self.settings.width))

    def initialise(self, model: nn.Module) -> None:
        if self.settings.encoder == "vgg16":
            start_from_imagenet(model.get_submodule("encoder"))

    def separable_network(self, model: nn.Module) -> nn.Module:
        return model

    def loss(self, model: nn.Module, batch: Tensors) -> Tensor:
        """Overlap alone teaches nothing on a batch without a mass, so cross-entropy is added."""
        logits, target = model(batch["slices"]).float(), batch["target"]
        overlap = dice_loss if self.settings.stage == "mammogram" else jaccard_loss
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, target)
        return overlap(logits.sigmoid(), target) + cross_entropy

    def infer(self, model: nn.Module, inputs: Tensors) -> Tensors:
        return {"response": model(inputs["slices"]).sigmoid()}

    def evaluate(self, infer: Infer, samples: Sequence[Tensors]) -> Totals:
        views = list(map(View.from_sample, samples))
        return pool(map(score_reading, read_views(views, infer, self.settings)))

    def baselines(self, tuning: Sequence[Tensors], device: torch.device) -> Score | None:
        if not self.settings.baselines:
            return None
        return lambda samples: pool(score_baselines(View.from_sample(one)) for one in samples)

    def predict(
        self, infer: Infer, paths: Sequence[Path], output: Output = DEFAULT_OUTPUT
    ) -> Iterator[Prediction]:
        return predict_files(infer, self.settings, paths, output)
