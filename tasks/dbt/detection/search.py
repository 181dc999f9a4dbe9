"""Running the network over a whole view, window by window and slice by slice."""

import numpy as np
import torch
from monai.inferers.utils import sliding_window_inference
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from tasks.base import Infer
from tasks.dbt.thesis import STRIDE
from tasks.dbt.view import AIR, View

Response = NDArray[np.float32]
"""From 0 to 1, over a view's whole extent, on a grid no finer than `RESPONSE_MM`."""

RESPONSE_MM = 1.0

_PIXELS_AT_ONCE = 2**17


def response_to(view: View, infer: Infer, window: int) -> Response:
    height, width = view.inside.shape
    sides = [min(window, -(-side // STRIDE) * STRIDE) for side in (height, width)]
    at_once = max(_PIXELS_AT_ONCE // (sides[0] * sides[1]), 1)
    inside, parts = torch.from_numpy(view.inside), []
    for start in range(0, len(view.image), at_once):
        indices = range(start, min(start + at_once, len(view.image)))
        response = sliding_window_inference(
            torch.stack([view.around(index) for index in indices]),
            sides,
            at_once,
            lambda slices: infer({"slices": slices})["response"],
            overlap=0.25,
            mode="gaussian",
            cval=AIR,
        )
        parts.append(coarsen(torch.as_tensor(response)[:, 0] * inside, view))
    return torch.cat(parts).numpy()


def coarsen(slices: Tensor, view: View) -> Tensor:
    rows, columns = np.minimum(view.inside.shape, np.ceil(view.extent[1:] / RESPONSE_MM))
    return functional.adaptive_avg_pool2d(slices, (int(rows), int(columns)))
