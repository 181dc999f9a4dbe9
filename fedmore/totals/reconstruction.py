"""Totals of image quality, for a model and the classical methods beside it."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from fedmore.totals.base import Additive, Metrics, Sum
from fedmore.totals.intervals import Intervals, defined, of_mean

DATA_RANGE_HU = 2000
"""The peak in PSNR and the range in SSIM, whatever an image holds."""

METHODS = ("model", "fbp", "tv")

_Sums = Annotated[list[Sum], Field(min_length=6, max_length=6)]


class ReconstructionTotals(Additive):
    kind: Literal["reconstruction"] = "reconstruction"
    sums: Annotated[list[_Sums], Field(min_length=len(METHODS), max_length=len(METHODS))]
    """For each method: its images, and sums of PSNR, its square, SSIM, its square and seconds."""

    @classmethod
    def count(cls, method: str, psnr: ArrayLike, ssim: ArrayLike, seconds: float) -> Self:
        p, s, sums = np.asarray(psnr), np.asarray(ssim), np.zeros((len(METHODS), 6))
        sums[METHODS.index(method)] = len(p), p.sum(), p @ p, s.sum(), s @ s, seconds
        return cls(sums=sums.tolist())

    def metrics(self) -> Metrics:
        headline: Metrics = {}
        table: dict[str, dict[str, float]] = {}
        for method, (images, *sums) in zip(METHODS, self.sums, strict=True):
            if images > 0:
                psnr, psnr_square, ssim, ssim_square, seconds = (total / images for total in sums)
                prefix = "" if method == "model" else f"{method}_"
                headline |= {f"{prefix}psnr": psnr, f"{prefix}ssim": ssim}
                for name, value in {
                    "psnr_mean": psnr,
                    "psnr_sd": max(psnr_square - psnr**2, 0) ** 0.5,
                    "ssim_mean": ssim,
                    "ssim_sd": max(ssim_square - ssim**2, 0) ** 0.5,
                    "seconds": seconds,
                }.items():
                    table.setdefault(name, {})[method] = value
        loss = {"loss": 10 ** (-max(headline["psnr"], 0) / 10)} if "psnr" in headline else {}
        counts = {"samples": int(self.sums[0][0]), "data_range_hu": DATA_RANGE_HU}
        return {**headline, **loss, **counts, **table}

    def intervals(self) -> Intervals:
        found = {}
        for method, (images, *sums) in zip(METHODS, self.sums, strict=True):
            prefix = "" if method == "model" else f"{method}_"
            found[f"{prefix}psnr"] = of_mean(sums[0], sums[1], images)
            found[f"{prefix}ssim"] = of_mean(sums[2], sums[3], images)
        return defined(found)
