"""Whether a DICOM image is of the kind that a task reads. Other formats do not say."""

from collections.abc import Collection

from pydicom import Dataset

from tasks.intake.decoding import UnfitError
from tasks.intake.images.dicom import kind_of

_UNSTATED = {"", "OT", "SC"}
_IN_CLASS_NAME = {
    "CT Image": "CT",
    "MR Image": "MR",
    "PET Image": "PT",
    "Positron": "PT",
    "Nuclear": "NM",
    "Ultrasound": "US",
    "Mammography": "MG",
    "Breast": "MG",
    "X-Ray Angiographic": "XA",
    "XA Image": "XA",
    "Computed Radiography": "CR",
    "Digital X-Ray": "DX",
}


def modality_of(header: Dataset) -> str:
    """By its tag, or else by its SOP class. Empty if neither says."""
    if (stated := str(header.get("Modality") or "").strip().upper()) not in _UNSTATED:
        return stated
    kind = kind_of(header)
    return next((code for words, code in _IN_CLASS_NAME.items() if words in kind), "")


def require_modality(header: Dataset, codes: Collection[str], wanted: str) -> None:
    if (modality := modality_of(header)) and modality not in codes:
        raise UnfitError(f"its modality is {modality}", f"This task takes {wanted}: leave it out.")
