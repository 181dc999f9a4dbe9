"""Finding the axial CT in a folder, and whose it is."""

import re
from pathlib import Path

from pydicom import Dataset

from fedmore.errors import FedmoreError
from tasks.catalogue import SYNTHETIC_MARKER, Catalogue, Record, Skipped
from tasks.intake.decoding import reading
from tasks.intake.files import files_under, folder_names, require_folder, split_named_in
from tasks.intake.images import dicom, nifti
from tasks.intake.images.copies import without_copies
from tasks.intake.images.identity import image_patients
from tasks.intake.images.modality import modality_of
from tasks.intake.images.sources import Source, dicom_source, read_source

_LEAST_AXIAL = 0.8
"""Of the normal's part along the body, which allows for a tilted gantry."""


def scan_slices(root: Path) -> Catalogue:
    require_folder(root)
    found = [_source(path) for path in files_under(root) if path.name != SYNTHETIC_MARKER]
    skipped = [entry for entry in found if isinstance(entry, Skipped)]
    if not (sources := [entry for entry in found if isinstance(entry, Source)]):
        example = f" {skipped[0].path} is {skipped[0].reason}." if skipped else ""
        raise FedmoreError(f"{root} holds no axial CT.{example}", "DICOM and NIfTI are read.")
    patients = image_patients(root, sources, lambda source: _unnamed_patient(source, root))
    records = [
        Record(path, patient, split_named_in(folder_names(path, root)))
        for path, patient in patients.items()
    ]
    originals, copies = without_copies(records, sources)
    return Catalogue.build(root, originals, [*skipped, *copies])


def axial_dicom(path: Path) -> dicom.DicomFile | Skipped:
    if path.name.startswith(".") or not (dicom.is_dicom(path) and dicom.is_image(path)):
        return Skipped(path, "not a DICOM or NIfTI image")
    file = dicom.open_dicom(path)
    with reading(path):
        return Skipped(path, reason) if (reason := _objection(file.header)) else file


def _source(path: Path) -> Source | Skipped:
    if nifti.is_nifti(path):
        return read_source(path)
    try:
        with reading(path):
            found = axial_dicom(path)
            return found if isinstance(found, Skipped) else dicom_source(found)
    except FedmoreError:
        return Source(path)


def _objection(header: Dataset) -> str | None:
    if (modality := modality_of(header)) != "CT":
        return f"not CT, but {modality or 'of no stated modality'}"
    kind = str(header.get("ImageType"))
    if "LOCALIZER" in kind:
        return "a localizer"
    if (plane := dicom.read_plane(header, 0)) is None:
        return "without a position and a pixel spacing"
    if abs(plane.normal[2]) < _LEAST_AXIAL:
        return "a reformat, not an axial slice"
    unit = dicom.rescale_value(header, 0, "RescaleType") or "HU"
    # Vendors spell it in several ways, and an original image is in it by definition.
    is_hounsfield = unit.upper().startswith(("HU", "HOUN")) or "ORIGINAL" in kind
    return None if is_hounsfield and header.SamplesPerPixel == 1 else "not in Hounsfield units"


def _unnamed_patient(source: Source, root: Path) -> str:
    """A volume goes by its BIDS subject or its path, and a slice by its study or its folder."""
    relative = source.path.relative_to(root)
    if not nifti.is_nifti(source.path):
        return source.person.study or relative.parent.as_posix().casefold()
    name = relative.as_posix().lower()
    subject = re.search(r"\bsub-[a-z0-9]+", name)
    return subject[0] if subject else name.removesuffix(".gz")
