"""Totals of image quality, for a model and the classical methods beside it."""

from collections.abc import Collection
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
SCORES = ("psnr", "ssim", "soft_tissue_hu")


@dataclass(frozen=True, eq=False)
class ReconstructionTotals(Totals):
    kind = "reconstruction"

    scores: Array
    """A ratio for each method and score."""
    squares: Array
    """Of each image's scores, for their spread."""
    seconds: Array

    @classmethod
    def count(
        cls,
        method: str,
        psnr: ArrayLike,
        ssim: ArrayLike,
        seconds: float,
        soft_tissue_hu: ArrayLike = np.nan,
    ) -> Self:
        scores = np.stack(np.broadcast_arrays(psnr, ssim, soft_tissue_hu), -1).astype(np.float64)
        chosen = np.array(METHODS) == method
        return cls(
            np.multiply.outer(chosen, ratios.of_patients(scores)),
            np.multiply.outer(chosen, np.nansum(np.square(scores), 0)),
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

    def patients_by_class(self) -> dict[str, int]:
        return {SCORES[-1]: ratios.patients(self.scores[0, -1])}

    def without(self, classes: Collection[str]) -> Self:
        kept = np.array([name not in classes for name in SCORES])
        return replace(self, scores=self.scores * kept[:, None], squares=self.squares * kept)

    def figures(self, min_samples: int = 1, min_cell: int = 1) -> Figures:
        named: dict[str, Array] = {}
        table: Metrics = {}
        for index in np.flatnonzero(self.scores[:, 0, ratios.SAMPLES]):
            method, images = METHODS[index], ratios.samples(self.scores[index, 0])
            row = {}
            for name, ratio, squares in zip(
                SCORES, self.scores[index], self.squares[index], strict=True
            ):
                # Only some slices may have soft tissue, and so fewer patients than the rest.
                if name == SCORES[-1] and ratios.patients(ratio) < min_cell:
                    continue
                named[f"{method}_{name}".removeprefix("model_")] = ratio
                row[f"{name}_mean"] = mean = ratio[ratios.TOTAL] / ratio[ratios.SAMPLES]
                row[f"{name}_sd"] = max(squares / ratio[ratios.SAMPLES] - mean**2, 0) ** 0.5
            for name, value in (row | {"seconds": self.seconds[index] / images}).items():
                table.setdefault(name, {})[method] = float(value)
        means = ratios.means(named)
        loss = {"loss": 10 ** (-max(means["psnr"], 0) / 10)} if "psnr" in means else {}
        counts = {"samples": self.samples, "data_range_hu": DATA_RANGE_HU}
        return Figures(
            metrics={**means, **loss, **counts, **table},
            ranking=Ranking(
                headline=tuple(name for name in SCORES if name in means),
                better={
                    "psnr": "higher",
                    "ssim": "higher",
                    "soft_tissue_hu": "lower",
                    "loss": "lower",
                },
            ),
            intervals=defined({name: ratios.mean_interval(r) for name, r in named.items()}),
            titles={"psnr_mean": "By method"},
        )
