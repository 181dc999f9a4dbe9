"""Which digit each picture, or each image of an IDX file, shows."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from tasks.base import Infer, Prediction
from tasks.catalogue import Skipped
from tasks.intake.images import is_image, read_each
from tasks.mnist.data import LABELS, SIDE, digit_in_picture, is_idx, read_idx, scaled

_AT_ONCE = 1000


def predict(infer: Infer, paths: Sequence[Path]) -> Iterator[Prediction]:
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


def _classify(infer: Infer, images: NDArray[np.uint8]) -> Iterator[tuple[float, int]]:
    for batch in torch.tensor(images).split(_AT_ONCE):
        probabilities, digits = infer({"input": scaled(batch)})["output"].softmax(1).max(1)
        yield from zip(probabilities.tolist(), digits.tolist(), strict=True)
