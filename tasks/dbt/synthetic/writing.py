"""A volume as a Breast Tomosynthesis Image, in lossless JPEG 2000 as scanners' archives hold it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import BreastTomosynthesisImageStorage, JPEG2000Lossless, generate_uid

import fedmore
from tasks.dbt.data.names import CODES, ViewName
from tasks.dbt.synthetic.imaging import BITS
from tasks.intake.images.dicom import build_dataset, decimals

_MEANINGS = {"cc": "cranio-caudal", "mlo": "medio-lateral oblique"}
_KIND = ["DERIVED", "PRIMARY", "TOMOSYNTHESIS", "NONE"]
_DESCRIPTION = {
    "PixelPresentation": "MONOCHROME",
    "VolumetricProperties": "VOLUME",
    "VolumeBasedCalculationTechnique": "TOMOSYNTHESIS",
}
_UNKNOWN = (
    *("PatientBirthDate", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
    "PositionReferenceIndicator",
)


@dataclass(frozen=True)
class Acquisition:
    patient: str
    study: str
    name: ViewName
    degrees: float
    pixel_mm: float = 1.0


def write_volume(path: Path, frames: Iterable[NDArray[np.uint16]], taken: Acquisition) -> None:
    """The frames are laid out as they are shown, 1 mm apart from the detector on."""
    encoded = []
    for frame in frames:
        encoded.append(imagecodecs.jpeg2k_encode(frame, codecformat="j2k", bitspersample=BITS))
        shape = frame.shape
    dataset = build_dataset(
        **_identity(taken),
        **_geometry(taken, len(encoded)),
        **_DESCRIPTION,
        ImageType=_KIND,
        ContentQualification="RESEARCH",
        BreastImplantPresent="NO",
        BurnedInAnnotation="NO",
        LossyImageCompression="00",
        PresentationLUTShape="IDENTITY",
        AcquisitionContextSequence=[],
        NumberOfFrames=len(encoded),
        Rows=shape[0],
        Columns=shape[1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=BITS,
        HighBit=BITS - 1,
        PixelRepresentation=0,
        PixelData=encapsulate(list(map(bytes, encoded))),
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = JPEG2000Lossless
    dataset.save_as(path, enforce_file_format=True)


def _identity(taken: Acquisition) -> dict[str, Any]:
    def uid(*names: object) -> str:
        return generate_uid(entropy_srcs=[taken.patient, taken.study, *map(str, names)])

    return {
        **dict.fromkeys(_UNKNOWN),
        "SOPClassUID": BreastTomosynthesisImageStorage,
        "SOPInstanceUID": uid("instance", taken.name),
        "SeriesInstanceUID": uid("series", taken.name),
        "FrameOfReferenceUID": uid("frame", taken.name),
        "StudyInstanceUID": uid("study"),
        "StudyID": taken.study[:16],
        "PatientID": taken.patient,
        "PatientName": f"Synthetic^{taken.patient}",
        "PatientSex": "F",
        "Modality": "MG",
        "SeriesDescription": "Synthetic phantom",
        "SeriesNumber": list(CODES).index(taken.name.projection) + 1,
        "InstanceNumber": 1,
        "ContentDate": "20000101",
        "ContentTime": "000000",
        "Manufacturer": "fedmore",
        "ManufacturerModelName": "Phantom",
        "DeviceSerialNumber": "0",
        "SoftwareVersions": fedmore.__version__,
    }


def _geometry(taken: Acquisition, frames: int) -> dict[str, Any]:
    outward = 1 if taken.name.side == "l" else -1
    cosine, sine = np.cos(np.radians(taken.degrees)), np.sin(np.radians(taken.degrees))
    across, down = [0, -outward, 0], [-outward * cosine, 0, -sine]
    to_paddle = np.array([-outward * sine, 0, cosine])
    view = _code(CODES[taken.name.projection], _MEANINGS[taken.name.projection])
    view.ViewModifierCodeSequence = []
    shared = _groups(
        PixelMeasuresSequence={"PixelSpacing": decimals([taken.pixel_mm] * 2), "SliceThickness": 1},
        PlaneOrientationSequence={"ImageOrientationPatient": decimals([*across, *down])},
        FrameAnatomySequence={
            "FrameLaterality": taken.name.side.upper(),
            "AnatomicRegionSequence": [_code("76752008", "Breast")],
        },
        PixelValueTransformationSequence={
            "RescaleIntercept": 0,
            "RescaleSlope": 1,
            "RescaleType": "US",
        },
        FrameVOILUTSequence={"WindowCenter": 2 ** (BITS - 1), "WindowWidth": 2**BITS},
    )
    each = [
        _groups(
            FrameContentSequence={},
            PlanePositionSequence={"ImagePositionPatient": decimals(index * to_paddle)},
            XRay3DFrameTypeSequence={"FrameType": _KIND, **_DESCRIPTION},
        )
        for index in range(frames)
    ]
    return {
        "ViewCodeSequence": [view],
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": each,
    }


def _groups(**groups: dict[str, Any]) -> Dataset:
    return build_dataset(**{name: [build_dataset(**group)] for name, group in groups.items()})


def _code(value: str, meaning: str) -> Dataset:
    return build_dataset(CodeValue=value, CodingSchemeDesignator="SCT", CodeMeaning=meaning)
