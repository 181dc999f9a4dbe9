"""Totals of image quality, for a model and the classical methods beside it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fedmore.protocol.figures import Figures, Metrics, Ranking
from fedmore.totals import ratios
from fedmore.totals.base import Array, Totals
from fedmore.totals.intervals import defined

DATA_RANGE_HU = 2000
"""The peak in PSNR and the range in SSIM, whatever an image holds."""

METHODS = ("model", "fbp", "tv")
SCORES = ("psnr", "ssim")


@dataclass(frozen=True, eq=False)
class ReconstructionTotals(Totals):
    kind = "reconstruction"

    scores: Array
    """A ratio for each method and score."""
    squares: Array
    """Of each image's scores, for their spread."""
    seconds: Array

    @classmethod
    def count(cls, method: str, psnr: ArrayLike, ssim: ArrayLike, seconds: float) -> Self:
        scores = np.stack([np.asarray(psnr, np.float64), np.asarray(ssim, np.float64)], axis=-1)
        chosen = np.array(METHODS) == method
        return cls(
            np.multiply.outer(chosen, ratios.of_patients(scores)),
            np.multiply.outer(chosen, np.square(scores).sum(0)),
            chosen * float(seconds),
        )

    @property
    def samples(self) -> int:
        return ratios.samples(self.scores[0, 0])

    @property
    def patients(self) -> int:
        return ratios.patients(self.scores[0, 0])

    def of_one_patient(self) -> Self:
        return replace(self, scores=ratios.of_one_patient(self.scores))

    def figures(self, min_samples: int = 1, min_cell: int = 1) -> Figures:
        named: dict[str, Array] = {}
        table: Metrics = {}
        for index in np.flatnonzero(self.scores[:, 0, ratios.SAMPLES]):
            method, images = METHODS[index], ratios.samples(self.scores[index, 0])
            row = {}
            for name, ratio, squares in zip(
                SCORES, self.scores[index], self.squares[index], strict=True
            ):
                named[f"{method}_{name}".removeprefix("model_")] = ratio
                row[f"{name}_mean"] = mean = ratio[ratios.TOTAL] / images
                row[f"{name}_sd"] = max(squares / images - mean**2, 0) ** 0.5
            for name, value in (row | {"seconds": self.seconds[index] / images}).items():
                table.setdefault(name, {})[method] = float(value)
        means = ratios.means(named)
        loss = {"loss": 10 ** (-max(means["psnr"], 0) / 10)} if "psnr" in means else {}
        counts = {"samples": self.samples, "data_range_hu": DATA_RANGE_HU}
        return Figures(
            metrics={**means, **loss, **counts, **table},
            ranking=Ranking(
                headline=SCORES, better={"psnr": "higher", "ssim": "higher", "loss": "lower"}
            ),
            intervals=defined({name: ratios.mean_interval(r) for name, r in named.items()}),
            titles={"psnr_mean": "By method"},
        )
