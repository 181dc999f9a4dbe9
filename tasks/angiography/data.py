"""From an image or a cine to the frames that the network sees."""

from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from fedmore.errors import FedmoreError
from tasks.angiography.model import SIDE
from tasks.intake.decoding import Frame
from tasks.intake.images import read_frames, resize

LABELS = ("LCA", "RCA")
"""The negative class, then the positive."""

_WIDEST_VESSEL = 11
"""In pixels of a resized frame."""


def filled_frames(path: Path, most: int) -> Tensor:
    """The frames that show the most contrast agent, best first, as (frames, 1, 256, 256)."""
    frames = [resize(frame, SIDE, SIDE) for frame in read_frames(path) if np.ptp(frame)]
    frames = [(frame - frame.mean()) / spread for frame in frames if (spread := frame.std())]
    if not frames:
        raise FedmoreError(f"The image {path} is blank.", "Export it again, or leave it out.")
    if len(frames) > 1:
        frames.sort(key=_filling, reverse=True)
    # Half precision is finer than an X-ray's noise, and lies on the cipher's grid.
    return torch.from_numpy(np.stack(frames[:most])).unsqueeze(1).half()


def _filling(frame: Frame) -> float:
    """Filled vessels are thin and dark, which is what a black top-hat keeps."""
    thin_and_dark = ndimage.black_tophat(ndimage.gaussian_filter(frame, 1), _WIDEST_VESSEL)
    return float(np.mean(thin_and_dark**2))
