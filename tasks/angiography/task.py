"""The angiography task."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

import torch
from numpy.random import Generator
from torch import nn

from fedmore.totals import BinaryTotals
from tasks.angiography import thesis
from tasks.angiography.augmentation import as_at_other_hospitals, moved
from tasks.angiography.data import LABELS, filled_frames
from tasks.angiography.model import SIDE, Classifier
from tasks.angiography.predict import predict
from tasks.angiography.settings import AngiographySettings
from tasks.angiography.synthetic import write_angiograms
from tasks.base import Infer, Prediction, Tensors
from tasks.catalogue import Catalogue, Record
from tasks.intake.labelled_images import scan_labelled_images
from tasks.nn.calibration import calibrated, fit_calibration
from tasks.nn.channels_last import with_channels_last
from tasks.nn.layered import LayeredTask
from tasks.nn.novelty import moments, trained_textures
from tasks.nn.pretrained import load_weights, require_weights

_TUNED_AT_A_TIME = 32


class Angiography(LayeredTask[AngiographySettings]):
    independent_records = True
    gains_from_bfloat16 = True
    criterion = nn.BCEWithLogitsLoss()

    def require_resources(self) -> None:
        if self.settings.encoder != "random" and not self.settings.start_from:
            require_weights(self.settings.encoder)

    labels = LABELS

    def scan(self, path: Path) -> Catalogue:
        return scan_labelled_images(path, LABELS, self.settings.patient)

    def preparation(self) -> dict[str, Any]:
        return {"reader": 2, "side": self._side}

    def prepare(self, record: Record) -> Iterator[Tensors]:
        target = torch.tensor([float(LABELS.index(record.fields["label"]))])
        yield {"input": filled_frames(record.path, 1, self._side)[0], "target": target}

    def augment_batch(self, batch: Tensors, random: Generator) -> Tensors:
        frames = moved(batch["input"], self.settings, random)
        varied = frames if self._is_thesis else as_at_other_hospitals(frames, random)
        return {**batch, "input": varied}

    def synthesise(self, folder: Path, samples: int, seed: int) -> None:
        write_angiograms(folder, samples, seed)

    def build_model(self) -> nn.Module:
        is_resnet18 = self.settings.encoder == "resnet18"
        return with_channels_last(thesis.Network() if self._is_thesis else Classifier(is_resnet18))

    def initialise(self, model: nn.Module) -> None:
        if self.settings.encoder == "resnet18":
            cast(Classifier, model).encoder.adopt(load_weights("resnet18"))

    def infer(self, model: nn.Module, inputs: Tensors) -> Tensors:
        found = super().infer(model, inputs)
        if self._is_thesis:
            return found
        output = calibrated(found["output"], model.get_buffer("calibration"))
        return {"output": output, "raw": found["output"], "textures": model.get_buffer("textures")}

    def tune(self, infer: Infer, samples: Iterator[Tensors]) -> Tensors:
        """With no offset, since the share of each artery differs between hospitals."""
        if self._is_thesis:
            return {}
        logits, targets, textures = [], [], []
        while group := list(islice(samples, _TUNED_AT_A_TIME)):
            batch = self.collate(group)
            logits.append(infer({"input": batch["input"]})["raw"])
            targets.append(batch["target"])
            textures += [trained_textures(frame[0]) for frame in batch["input"]]
        line = fit_calibration(torch.cat(logits), torch.cat(targets), with_offset=False)
        return {"calibration": line, "textures": moments(torch.cat(textures))}

    def evaluate(self, infer: Infer, samples: Sequence[Tensors]) -> BinaryTotals:
        batch = self.collate(samples)
        return BinaryTotals.count(infer({"input": batch["input"]})["output"], batch["target"])

    def predict(self, infer: Infer, paths: Sequence[Path]) -> Iterator[Prediction]:
        return predict(infer, paths, self._side)

    @property
    def _is_thesis(self) -> bool:
        return self.settings.network == "thesis"

    @property
    def _side(self) -> int:
        return thesis.SIDE if self._is_thesis else SIDE
