"""From files to reconstructed volumes, and back to files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import CTImageStorage, generate_uid
from torch import Tensor

import fedmore
from fedmore.errors import FedmoreError
from fedmore.system.files import unused_path
from tasks.base import Output
from tasks.catalogue import SYNTHETIC_MARKER, Skipped, Unusable
from tasks.ct.data import fit, read_ct, why_not_axial_ct
from tasks.ct.operators import dose
from tasks.ct.operators.geometry import Geometry
from tasks.ct.quality import psnr
from tasks.ct.settings import CtSettings
from tasks.intake import dicom, nifti
from tasks.intake.decoding import Plane
from tasks.intake.dicom import build_dataset, decimals
from tasks.intake.files import files_under

_LINE_INTEGRALS = (-1, 30)
"""e^-30 of the photons is none, and noise cannot bring e times those that were sent."""


_INHERITED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "PatientPosition"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
    *("PositionReferenceIndicator", "SliceThickness"),
)
_REQUIRED_BUT_UNKNOWN = ("SeriesNumber", "Manufacturer", "KVP", "AcquisitionNumber", "Laterality")


@dataclass(frozen=True)
class _Scan:
    sinogram: Tensor
    plane: Plane
    header: Dataset
    reference: Tensor | None = None


def reconstruct_files(
    method: Callable[[Tensor], Tensor], settings: CtSettings, paths: Sequence[Path], output: Output
) -> Iterator[dict[str, Any] | Skipped]:
    series: list[Path] = []
    for path in paths:
        found = {
            file: None if _is_sinogram(file) else why_not_axial_ct(file)
            for file in (files_under(path) if path.is_dir() else [path])
            if file.name != SYNTHETIC_MARKER
        }
        if all(found.values()):
            example = next((f" {file} is {reason}." for file, reason in found.items()), "")
            problem = f"{path} holds no sinogram and no axial CT.{example}"
            yield Unusable(path, f"{problem} See docs/ct.md.")
            continue
        yield from (Skipped(file, reason) for file, reason in found.items() if reason)
        series += [file for file, reason in found.items() if not reason]
    singles = [[file] for file in series if _stands_alone(file)]
    for files in singles + dicom.group_series(filterfalse(_stands_alone, series)):
        try:
            yield _reconstruct(method, settings, files, output)
        except FedmoreError as error:
            yield Unusable(files[0], str(error))


def _reconstruct(
    method: Callable[[Tensor], Tensor], settings: CtSettings, files: list[Path], output: Output
) -> dict[str, Any]:
    first = files[0]
    scans = (
        _read_sinograms(first, settings.geometry)
        if _is_sinogram(first)
        else _simulate(files, settings)
    )
    slices, planes, headers, scores = [], [], [], []
    for scan in scans:
        image = method(scan.sinogram[None])
        slices.append(((image[0, 0] - 1) * 1000).round().clamp(-1024, 2**15 - 1).short().numpy())
        planes.append(scan.plane)
        headers.append(scan.header)
        scores += [] if scan.reference is None else psnr(image, scan.reference[None]).tolist()

    source = first.parent if len(files) > 1 else first
    name = (
        source.resolve()
        .name.removesuffix(".gz")
        .removesuffix(source.suffix if len(files) == 1 else "")
    )
    output.folder.mkdir(parents=True, exist_ok=True)
    if (output.format or ("nifti" if _stands_alone(first) else "dicom")) == "nifti":
        target = unused_path(output.folder, name.removesuffix(".nii"), ".nii")
        nifti.write_nifti(target, np.stack(slices), planes)
    else:
        dose_note = ", simulated low dose" if scores else ""
        description = f"fedmore {settings.method}{dose_note}; not for diagnosis"
        target = unused_path(output.folder, name, "")
        write_series(target, np.stack(slices), planes, headers, description)
    score = float(np.mean(scores)) if scores else None
    return {"path": str(source), "output": str(target), "slices": len(slices), "psnr": score}


def _simulate(files: list[Path], settings: CtSettings) -> Iterator[_Scan]:
    is_volume = nifti.is_nifti(files[0])
    for path, entry in (
        [(files[0], s) for s in read_ct(files[0])] if is_volume else dicom.read_series(files)
    ):
        image, plane = fit(entry, settings.geometry)
        header = Dataset() if is_volume else dicom.read_header(path)
        yield _Scan(dose.scan(image, settings.geometry, settings.photons), plane, header, image)


def _stands_alone(path: Path) -> bool:
    """Unlike a DICOM file, which is part of a series."""
    return _is_sinogram(path) or nifti.is_nifti(path)


def _is_sinogram(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _read_sinograms(path: Path, geometry: Geometry) -> Iterator[_Scan]:
    try:
        # Mapped, so that a header's claims take no memory.
        values = np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError):
        raise FedmoreError(f"{path} is not a NumPy array.", "Write it with numpy.save.") from None
    shape = geometry.angles, geometry.detectors
    if (
        values.shape[-2:] != shape
        or values.ndim > 3
        or not values.size
        or values.dtype.kind not in "fiu"
    ):
        raise FedmoreError(
            f"{path} has the shape {values.shape}, which does not fit the model's geometry.",
            f"It takes real numbers for {shape[0]} angles by {shape[1]} detectors of a "
            f"{geometry.beam} beam, with an axis for slices in front if there are several.",
        )
    # Shares of the photons are in range too, but are highest where the rays miss the body.
    clearer_inside = values[..., [0, -1]].mean() > values[..., shape[1] // 2].mean() + 0.1
    if (
        clearer_inside
        or not _LINE_INTEGRALS[0] <= values.min() <= values.max() <= _LINE_INTEGRALS[1]
    ):
        raise FedmoreError(
            f"{path} holds no line integrals: it has {values.min():g} to {values.max():g}.",
            "Give -log(counts / photons sent), which is near 0 where a ray meets only air.",
        )
    for index, sinogram in enumerate(values.reshape(-1, 1, *shape)):
        plane = Plane.axial(geometry.size, geometry.pixel_mm, height_mm=index)
        yield _Scan(torch.from_numpy(np.array(sinogram, np.float32)), plane, Dataset())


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
        elements = {
            **{name: source.get(name) for name in _INHERITED},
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
