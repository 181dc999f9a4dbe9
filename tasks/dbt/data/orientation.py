"""Which breast a file shows, and which way up."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tasks.dbt.data.names import ViewName
from tasks.dbt.data.stacks import Stack
from tasks.intake.images.nifti import is_nifti

WRONG_SIDE = "its side is in doubt, as its tag and its pixels disagree: state its view in a table"

_SIDEWAYS = "its chest wall is at the top or the bottom, so its findings have no place: turn it"
_ONE_SLICE = "it is one slice of a volume, and was searched alone: give the volume as one file"
_USUAL_DEGREES = {"cc": 0.0, "mlo": 45.0}


@dataclass(frozen=True)
class Orientation:
    name: ViewName
    faces_right: bool
    """As stored: whether the chest wall is at the first column."""
    turned: bool
    """Whether it is shown, and its boxes are counted, half a turn from how it is stored."""
    doubt: str
    """Why a place in it cannot be trusted to be that place in the breast, if it cannot."""
    reversed: bool
    """Whether its slices run from the paddle to the detector."""
    degrees: float
    upside_down: bool
    """Whether its rows end at the breast's outer or upper side, with its boxes counted likewise."""

    @classmethod
    def of(cls, stack: Stack, stated: ViewName, inside: NDArray[np.bool_]) -> Self:
        """A table overrules the tag. Without one, an MLO shows by its armpit if it is upright."""
        name, breast = stated.or_else(stack.name), inside[ndimage.find_objects(inside * 1)[0]]
        heights = breast.sum(0)
        faces_right = bool(heights[: len(heights) // 2].sum() > heights.sum() / 2)
        seen = "l" if faces_right else "r"
        turned = stack.is_dicom_volume and name.side not in {"", seen}
        only_tagged = stack.is_dicom_volume and not stated.side
        if only_tagged and name.projection == "mlo":
            turned = not _is_upright(breast)
            name = ViewName("l" if faces_right != turned else "r", name.projection)
        doubt = WRONG_SIDE if turned and only_tagged and name.projection != "mlo" else ""
        doubt = _SIDEWAYS if _is_sideways(breast) else _ONE_SLICE if stack.is_one_slice else doubt
        degrees, is_reversed = _USUAL_DEGREES.get(name.projection, np.nan), False
        if stack.step is not None and name.side and name.projection:
            leftward, _, upward = stack.step / np.linalg.norm(stack.step)
            # The paddle is above the breast, and for an MLO on its inner side as well.
            is_reversed = bool(upward < 0)
            measured = float(np.degrees(np.arctan2(abs(leftward), abs(upward))))
            degrees = measured if name.projection == "mlo" and 20 <= measured <= 70 else degrees
        return cls(
            name, faces_right, turned, doubt, is_reversed, degrees, _is_upside_down(stack, name)
        )

    @property
    def side(self) -> int:
        return 0 if self.doubt else {"l": 1, "r": -1}.get(self.name.side, 0)

    @property
    def stored_flips(self) -> tuple[bool, bool, bool]:
        """Of each axis, from the stored pixels to a view's."""
        return self.reversed, self.turned or self.upside_down, not self.faces_right

    @property
    def shown_flips(self) -> tuple[bool, bool, bool]:
        """Likewise, from the image that boxes refer to."""
        return self.reversed, self.upside_down, self.faces_right == self.turned


def _is_upside_down(stack: Stack, name: ViewName) -> bool:
    """Converters to NIfTI reverse the rows, and say so in the affine."""
    if stack.affine is None or not (is_nifti(stack.path) and name.side and name.projection):
        return False
    across, down = (axis / np.linalg.norm(axis) for axis in stack.affine[:3, :2].T)
    # Unless its columns run between back and front, the affine is not the patient's.
    inward_and_down = np.array([-1 if name.side == "l" else 1, 0, -1])
    return bool(abs(across[1]) > 0.8 and down @ inward_and_down < -0.5)


def _is_upright(breast: NDArray[np.bool_]) -> bool:
    """The nipple is then nearer the lower edge than the armpit's."""
    widths = breast.sum(1)
    return bool(np.average(np.arange(len(widths)), weights=widths**2.0) > len(widths) / 2)


def _is_sideways(breast: NDArray[np.bool_]) -> bool:
    """The chest wall is the one straight edge."""
    near = max(min(breast.shape) // 30, 1)
    sides = max(breast[:, :near].any(1).mean(), breast[:, -near:].any(1).mean())
    return bool(
        sides < 0.6 and max(breast[:near].any(0).mean(), breast[-near:].any(0).mean()) > 0.85
    )
