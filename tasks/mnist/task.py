"""The MNIST task, with the network of Vizitiu 2020, Table 5.3."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from fedmore.totals import ClassTotals
from tasks.base import Infer, Tensors
from tasks.catalogue import Catalogue, Record, Skipped
from tasks.channels_last import with_channels_last
from tasks.intake.images import is_image, read_each
from tasks.layered import LayeredTask, initialise_for_sigmoids
from tasks.mnist.digits import SIDE, digit_in_picture, scan_idx_files
from tasks.mnist.idx import is_idx, read_idx
from tasks.mnist.settings import MnistSettings
from tasks.mnist.synthetic import write_digits

LABELS = tuple("0123456789")

_PREDICTED_AT_ONCE = 1000


class Mnist(LayeredTask[MnistSettings]):
    weight_bound = 64.0  # Under momentum, or on skewed labels, its weights pass the usual 8.
    criterion = nn.CrossEntropyLoss()
    synthetic_samples = 6000

    def scan(self, path: Path) -> Catalogue:
        return scan_idx_files(path)

    def prepare(self, record: Record) -> Iterator[Tensors]:
        image = read_idx(record.path, SIDE, SIDE)[int(record.fields["index"])]
        yield {"image": torch.tensor(image), "digit": torch.tensor(int(record.fields["label"]))}

    def collate(self, samples: Sequence[Tensors]) -> Tensors:
        batch = super().collate(samples)
        target = functional.one_hot(batch["digit"], len(LABELS)).float()
        return {"input": _scale(batch["image"]), "target": target}

    def synthesise(self, folder: Path, samples: int, seed: int) -> None:
        write_digits(folder, samples, seed)

    def build_model(self) -> nn.Sequential:
        """The table's final softmax is in the loss, and in `predict`."""
        network = nn.Sequential(
            *(nn.Conv2d(1, 8, 3, padding="same"), nn.Sigmoid(), nn.AvgPool2d(2)),
            *(nn.Conv2d(8, 16, 3, padding="same"), nn.Sigmoid(), nn.AvgPool2d(2)),
            *(nn.Flatten(), nn.Linear(784, 100), nn.Sigmoid(), nn.Linear(100, len(LABELS))),
        )
        return with_channels_last(initialise_for_sigmoids(network))

    def evaluate(self, infer: Infer, samples: Sequence[Tensors]) -> ClassTotals:
        batch = self.collate(samples)
        logits = infer({"input": batch["input"]})["output"]
        return ClassTotals.count(LABELS, logits, batch["target"].argmax(1))

    def predict(self, infer: Infer, paths: Sequence[Path]) -> Iterator[dict[str, Any] | Skipped]:
        def wanted(path: Path) -> bool:
            return "label" not in path.name.lower() if is_idx(path) else is_image(path)

        def read(path: Path) -> NDArray[np.uint8]:
            return read_idx(path, SIDE, SIDE) if is_idx(path) else digit_in_picture(path)[None]

        for found in read_each(paths, read, wanted):
            if isinstance(found, Skipped):
                yield found
                continue
            path, images = found
            for index, (probability, digit) in enumerate(_classify(infer, images)):
                answer = {"label": LABELS[digit], "probability": probability}
                yield {"path": str(path), "index": index, **answer}


def _scale(images: torch.Tensor) -> torch.Tensor:
    # By powers of two, which keeps every value on the cipher's grid.
    return (images.unsqueeze(1) / 64).sub_(0.5)


def _classify(infer: Infer, images: NDArray[np.uint8]) -> Iterator[tuple[float, int]]:
    for batch in torch.tensor(images).split(_PREDICTED_AT_ONCE):
        probabilities, digits = infer({"input": _scale(batch)})["output"].softmax(1).max(1)
        yield from zip(probabilities.tolist(), digits.tolist(), strict=True)
