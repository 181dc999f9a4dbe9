"""A volume as a derived DICOM series."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import CTImageStorage, generate_uid

import fedmore
from tasks.intake.decoding import Plane
from tasks.intake.images.dicom import build_dataset, decimals

_INHERITED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("PositionReferenceIndicator", "SliceThickness"),
)
_ISSUERS = (
    *("IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence", "TypeOfPatientID"),
    "IssuerOfAccessionNumberSequence",
)
"""Without its issuer, an archive may file an identifier under another hospital's patient."""
_REQUIRED_BUT_UNKNOWN = ("SeriesNumber", "Manufacturer", "KVP", "AcquisitionNumber", "Laterality")


def write_series(
    folder: Path,
    volume: NDArray[np.int16],
    planes: Sequence[Plane],
    sources: Sequence[Dataset],
    description: str,
) -> None:
    """`sources` has a header for each slice, whose patient and study the series joins."""
    study, frame, series = (generate_uid(None) for _ in range(3))
    folder.mkdir(parents=True)
    for number, (pixels, plane, source) in enumerate(zip(volume, planes, sources, strict=True), 1):
        source.decode()  # Text within a sequence is still in the source's character set.
        elements = {
            **{name: source.get(name) for name in _INHERITED},
            **{name: source.get(name) for name in _ISSUERS if name in source},
            **dict.fromkeys(_REQUIRED_BUT_UNKNOWN),
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": CTImageStorage,
            "SOPInstanceUID": generate_uid(None),
            "StudyInstanceUID": source.get("StudyInstanceUID") or study,
            "FrameOfReferenceUID": source.get("FrameOfReferenceUID") or frame,
            "SeriesInstanceUID": series,
            "SeriesDescription": description,
            "DerivationDescription": description,
            "SoftwareVersions": f"fedmore {fedmore.__version__}",
            "Modality": "CT",
            "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
            "ContentDate": f"{datetime.now().astimezone():%Y%m%d}",
            "ContentTime": f"{datetime.now().astimezone():%H%M%S}",
            "InstanceNumber": number,
            "ImagePositionPatient": decimals(plane.origin),
            "ImageOrientationPatient": decimals([*plane.across, *plane.down]),
            "PixelSpacing": decimals(plane.spacing),
            "RescaleSlope": 1,
            "RescaleIntercept": 0,
            "RescaleType": "HU",
            "WindowCenter": 40,
            "WindowWidth": 400,
        }
        dataset = build_dataset(**elements)
        if "SOPInstanceUID" in source:
            reference = Dataset()
            reference.ReferencedSOPClassUID = source.SOPClassUID
            reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
            dataset.SourceImageSequence = [reference]
        dataset.set_pixel_data(pixels, "MONOCHROME2", 16, generate_instance_uid=False)
        dataset.save_as(folder / f"{number:04}.dcm", enforce_file_format=True)
