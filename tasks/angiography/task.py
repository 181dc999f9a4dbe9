"""The angiography task."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from numpy.random import Generator
from torch import nn

from fedmore.totals import BinaryTotals
from tasks.angiography.augmentation import moved
from tasks.angiography.data import LABELS, filled_frames
from tasks.angiography.model import Network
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
    gains_from_bfloat16 = True
    criterion = nn.BCEWithLogitsLoss()

    def scan(self, path: Path) -> Catalogue:
        return scan_labelled_images(path, LABELS, self.settings.patient)

    def preparation(self) -> dict[str, Any]:
        return {"reader": 2}

    def prepare(self, record: Record) -> Iterator[Tensors]:
        target = torch.tensor([float(LABELS.index(record.fields["label"]))])
        yield {"input": filled_frames(record.path, most=1)[0], "target": target}

    def augment_batch(self, batch: Tensors, random: Generator) -> Tensors:
        return {**batch, "input": moved(batch["input"], self.settings, random)}

    def synthesise(self, folder: Path, samples: int, seed: int) -> None:
        write_angiograms(folder, samples, seed)

    def build_model(self) -> nn.Sequential:
        return with_channels_last(Network())

    def evaluate(self, infer: Infer, samples: Sequence[Tensors]) -> BinaryTotals:
        batch = self.collate(samples)
        return BinaryTotals.count(infer({"input": batch["input"]})["output"], batch["target"])

    def predict(self, infer: Infer, paths: Sequence[Path]) -> Iterator[Prediction]:
        return predict(infer, paths)
