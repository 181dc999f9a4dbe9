"""Which artery each image or cine shows."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tasks.angiography.data import LABELS, filled_frames
from tasks.base import Infer, Prediction
from tasks.catalogue import Skipped
from tasks.intake.images import read_each

_FRAMES = 5


def predict(infer: Infer, paths: Sequence[Path]) -> Iterator[Prediction]:
    for found in read_each(paths, partial(filled_frames, most=_FRAMES)):
        if isinstance(found, Skipped):
            yield found
            continue
        path, frames = found
        right = float(infer({"input": frames})["output"].sigmoid().mean())
        yield {
            "path": str(path),
            "label": LABELS[right > 0.5],
            "probability": max(right, 1 - right),
        }
