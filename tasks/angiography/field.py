"""The part of a frame that shows the patient, as its pixels tell it from a border."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull

from tasks.intake.decoding import Frame
from tasks.intake.images import resize

Mask = NDArray[np.bool_]

_SEARCHED_SIDE = 128
_DARK, _WHITE = 0.3, 0.05
"""A border lies within this share of the way from the extreme to the patient's usual shade.
Scatter greys a collimator's shadow, and a lung is nearly white."""
_EDGE_PIXELS = 2
"""A blade's shadow sets in within this many, and an organ's far more slowly."""
_LEAST_FIELD = 0.1


def within_margins(frame: Frame) -> Mask:
    """All but the rows and columns of one shade that lie around it."""
    field = np.zeros(frame.shape, bool)
    rows, columns = (np.flatnonzero(np.ptp(frame, axis)) for axis in (1, 0))
    if len(rows) and len(columns):
        field[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = True
    # A single line is not worth resampling the frame for.
    return field if _LEAST_FIELD < field.mean() < 0.99 else np.ones_like(field)


def within_borders(frame: Frame, field: Mask) -> Mask:
    """`field`, without the dark or white borders of any shape that it holds."""
    side = _SEARCHED_SIDE
    small, inside = resize(frame, side, side), resize_mask(field, side, side)
    inside &= ~_low_border(-small, inside, _WHITE)
    inside &= ~_low_border(small, inside, _DARK)
    # What surrounds nothing is the picture itself.
    is_framed = inside.mean() > _LEAST_FIELD and np.ptp(small[inside]) > 0
    return field & resize_mask(inside, *field.shape) if is_framed else field


def _low_border(frame: Frame, field: Mask, shade: float) -> Mask:
    nothing = np.zeros_like(field)
    if field.mean() < _LEAST_FIELD:
        return nothing
    low, high = np.percentile(frame[field], [0.2, 99])
    contrast = np.median(frame[field & (frame >= low + (high - low) / 10)]) - low
    lit = field & (frame > low + shade * contrast)
    regions, count = ndimage.label(ndimage.binary_opening(lit, np.ones((3, 3))))
    if not count:
        return nothing
    # A vessel may cut the field in pieces, which the hull joins. Lettering is too small to count.
    sizes = np.bincount(regions[regions > 0])
    large = (sizes > sizes.max() / 20)[regions]
    points = np.argwhere(large & ~ndimage.binary_erosion(large))
    hull = polygon(points[ConvexHull(points).vertices], *frame.shape)
    borders, _ = ndimage.label(field & ~hull)
    edges = borders * ndimage.binary_dilation(hull)
    rise = ndimage.maximum_filter(frame, 2 * _EDGE_PIXELS + 1) - frame
    steep = [n for n in np.unique(edges)[1:] if np.median(rise[edges == n]) > 0.35 * contrast]
    if not steep:
        return nothing
    # Pixels that are partly border lie along it, and where a round one touches the frame's edge.
    return ~np.asarray(ndimage.binary_erosion(field & ~np.isin(borders, steep), np.ones((3, 3))))


def cut_out(frames: list[Frame], field: Mask, side: int) -> tuple[list[Frame], Mask]:
    """The square around the field, resized. The field's shades run on into the rest of it."""
    (box,) = ndimage.find_objects(field.astype(np.uint8))
    spare = np.minimum(max(field[box].shape), field.shape) - field[box].shape
    pads = [(extra // 2, extra - extra // 2) for extra in spare]
    inside = np.pad(field[box], pads)
    squares: Iterable[Frame] = (np.pad(frame[box], pads) for frame in frames)
    if not inside.all():
        weights = _smeared(inside.astype(np.float32)) + 1e-6
        squares = (_filled(square, inside, weights) for square in squares)
    return [resize(square, side, side) for square in squares], resize_mask(inside, side, side)


def _filled(frame: Frame, field: Mask, weights: Frame) -> Frame:
    """An even fill would leave an edge, which the network takes for a vessel."""
    mean = frame[field].mean()
    return np.where(field, frame, mean + _smeared((frame - mean) * field) / weights)


def _smeared(frame: Frame) -> Frame:
    coarse = ndimage.gaussian_filter(resize(frame, 32, 32), 2, truncate=8)
    return resize(coarse, *frame.shape)


def resize_mask(mask: Mask, rows: int, columns: int) -> Mask:
    return resize(mask.astype(np.float32), rows, columns) > 0.9


def polygon(corners: NDArray[np.integer], rows: int, columns: int) -> Mask:
    canvas = Image.new("1", (columns, rows))
    ImageDraw.Draw(canvas).polygon(corners[:, ::-1].ravel().tolist(), fill=1)
    return np.asarray(canvas.convert("L")) > 0
