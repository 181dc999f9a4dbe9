"""The angiography task."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from torch import nn
from torch.nn import functional

from fedmore.totals import BinaryTotals
from tasks.angiography.data import LABELS, filled_frames
from tasks.angiography.model import SIDE, Network
from tasks.angiography.predict import predict
from tasks.angiography.settings import AngiographySettings
from tasks.angiography.synthetic import write_angiograms
from tasks.base import Infer, Prediction, Tensors
from tasks.catalogue import Catalogue, Record
from tasks.intake.labelled_images import scan_labelled_images
from tasks.nn.channels_last import with_channels_last
from tasks.nn.layered import LayeredTask


class Angiography(LayeredTask[AngiographySettings]):
    independent_records = True
    criterion = nn.BCEWithLogitsLoss()

    def scan(self, path: Path) -> Catalogue:
        return scan_labelled_images(path, LABELS, self.settings.patient)

    def preparation(self) -> dict[str, Any]:
        return {"reader": 2}

    def prepare(self, record: Record) -> Iterator[Tensors]:
        target = torch.tensor([float(LABELS.index(record.fields["label"]))])
        yield {"input": filled_frames(record.path, most=1)[0], "target": target}

    def augment(self, sample: Tensors, random: Generator) -> Tensors:
        """Move, turn and zoom as another run of the C-arm might. Mirroring would swap the sides."""
        settings = self.settings
        right, down, turn, zoom = random.uniform(-1, 1, 4)
        angle, scale = math.radians(turn * settings.max_rotation), 1 + zoom * settings.max_zoom
        cos, sin, shift = scale * math.cos(angle), scale * math.sin(angle), settings.max_shift
        pose = torch.tensor(
            [[cos, -sin, 2 * right * shift / SIDE], [sin, cos, 2 * down * shift / SIDE]],
            dtype=torch.float32,
        )
        image = sample["input"].float().unsqueeze(0)
        grid = functional.affine_grid(pose.unsqueeze(0), list(image.shape), align_corners=False)
        moved = functional.grid_sample(image, grid, padding_mode="border", align_corners=False)
        return {**sample, "input": moved[0].half()}

    def synthesise(self, folder: Path, samples: int, seed: int) -> None:
        write_angiograms(folder, samples, seed)

    def build_model(self) -> nn.Sequential:
        return with_channels_last(Network())

    def evaluate(self, infer: Infer, samples: Sequence[Tensors]) -> BinaryTotals:
        batch = self.collate(samples)
        return BinaryTotals.count(infer({"input": batch["input"]})["output"], batch["target"])

    def predict(self, infer: Infer, paths: Sequence[Path]) -> Iterator[Prediction]:
        return predict(infer, paths)
