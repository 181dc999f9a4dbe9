"""How far a finding can be trusted: its probability, and whether its image is of a known kind."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tasks.base import Infer, Tensors
from tasks.dbt.detection import hits
from tasks.dbt.detection.reading import Reading
from tasks.dbt.detection.scoring import judge_findings
from tasks.dbt.thesis import STRIDE
from tasks.dbt.view import View
from tasks.nn.calibration import calibrated, fit_calibration
from tasks.nn.novelty import caution_for, moments, no_moments, texture, trained_textures

_NEARLY = 1e-4


def tune_confidence(readings: Iterable[Reading]) -> Tensors:
    """The model's buffers, from which findings hit a mass under the strict rule."""
    true: list[float] = []
    false: list[float] = []
    textures = []
    for reading in readings:
        found, mistaken = judge_findings(reading.findings, reading.placed.view, hits.strict)
        true += found
        false += mistaken
        textures.append(trained_textures(*_middle_slice(reading.placed.view)))
    logits = torch.tensor(true + false).logit(_NEARLY)
    line = fit_calibration(logits, torch.arange(len(logits)) < len(true), with_offset=True)
    return {"calibration": line, "textures": moments(torch.cat(textures))}


@dataclass(frozen=True)
class Confidence:
    """The thesis's network gives no probability and no caution, nor does one not yet tuned."""

    buffers: Tensors

    @classmethod
    def of(cls, infer: Infer) -> Self:
        return cls(infer({"slices": torch.zeros(1, 3, STRIDE, STRIDE)}))

    def probability(self, score: float) -> float | None:
        line = self.buffers.get("calibration")
        if line is None or not self.buffers["textures"].any():
            return None
        return round(calibrated(torch.tensor(score).logit(_NEARLY), line).sigmoid().item(), 4)

    def caution(self, view: View) -> str:
        return caution_for(
            texture(*_middle_slice(view)), self.buffers.get("textures", no_moments())
        )


def _middle_slice(view: View) -> tuple[Tensor, Tensor]:
    return view.around(len(view.image) // 2)[1], torch.from_numpy(view.inside)
