"""The network's answers against personalisation's, with a point for each patient."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from tasks.wbc.quantities import MEASURES


def draw_scatter(predicted: NDArray[np.floating], true: NDArray[np.floating]) -> Figure:
    figure = Figure((12, 9), layout="constrained")
    figure.supxlabel("personalisation")
    figure.supylabel("network")
    for axes, name, x, y in zip(
        figure.subplots(3, 4).flat, MEASURES, true.T, predicted.T, strict=True
    ):
        axes.axline((x.min(), x.min()), slope=1, color="0.8", zorder=0)
        axes.scatter(x, y, s=5)
        axes.set_title(name, size=9)
    return figure
