"""Which artery each image or cine shows."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tasks.angiography.data import LABELS, filled_frames
from tasks.base import Infer, Prediction
from tasks.catalogue import Skipped
from tasks.intake.images import read_each
from tasks.nn.novelty import caution_for, no_moments, texture

_FRAMES = 5


def predict(infer: Infer, paths: Sequence[Path], side: int) -> Iterator[Prediction]:
    for found in read_each(paths, partial(filled_frames, most=_FRAMES, side=side)):
        if isinstance(found, Skipped):
            yield found
            continue
        path, frames = found
        result = infer({"input": frames})
        right = float(result["output"].sigmoid().mean())
        doubt = caution_for(texture(frames[0, 0]), result.get("textures", no_moments()))
        yield {
            "path": str(path),
            "label": LABELS[right > 0.5],
            "probability": max(right, 1 - right),
            "caution": doubt or None,
        }
