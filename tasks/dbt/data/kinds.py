"""Whether a DICOM file is a mammogram or a reconstructed volume."""

import re

from pydicom import Dataset

from tasks.intake.decoding import UnfitError
from tasks.intake.images.dicom import frame_value, kind_of
from tasks.intake.images.modality import require_modality

_RADIOGRAPHS = ("CR", "DX", "RG")
"""Film and plates have these, whatever they show."""
_PROJECTION = re.compile(r"TOMO\w*\W*(PROJ|RAW)|\bPROJECTION")


def require_breast_image(header: Dataset, frames: int) -> None:
    is_breast = "BREAST" in str(header.get("BodyPartExamined")).upper() or (
        header.get("ViewPosition") in ("CC", "MLO")
    )
    codes = ("MG", *_RADIOGRAPHS) if is_breast else ("MG",)
    require_modality(header, codes, "mammograms and breast tomosynthesis (MG)")
    if _PROJECTION.search(str(header.get("ImageType"))) or (
        frames > 1 and _is_sweep(header, frames)
    ):
        raise UnfitError(
            "it holds the tube's raw projections, and not slices",
            "Give the reconstructed volume, and leave this out.",
        )


def _is_sweep(header: Dataset, frames: int) -> bool:
    angles = {
        frame_value(header, index, "PositionerPositionSequence", "PositionerPrimaryAngle")
        for index in (0, frames - 1)
    }
    is_raw = header.get("PresentationIntentType") == "FOR PROCESSING"
    return len(angles) > 1 or is_raw or "Projection" in kind_of(header)
