"""From files to reconstructed volumes, and back to files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydicom import Dataset
from torch import Tensor

from fedmore.errors import FedmoreError
from fedmore.system.files import unused_path
from tasks.base import Output
from tasks.catalogue import SYNTHETIC_MARKER, Skipped, Unusable
from tasks.ct.data import dicom_slices, fit, read_ct
from tasks.ct.listing import axial_dicom
from tasks.ct.operators import dose
from tasks.ct.operators.geometry import Geometry
from tasks.ct.quality import psnr
from tasks.ct.settings import CtSettings
from tasks.ct.writing import write_series
from tasks.intake.decoding import Plane, reading
from tasks.intake.files import files_under
from tasks.intake.images import nifti
from tasks.intake.images.dicom import DicomFile
from tasks.intake.images.series import group_series, in_order

Volume = Path | list[DicomFile]
"""A file that stands alone, or a series."""

_OTHER_DOSE = 3
_LINE_INTEGRALS = (-1, 30)
"""e^-30 of the photons is none, and noise cannot bring e times those that were sent."""


@dataclass(frozen=True)
class _Scan:
    sinogram: Tensor
    plane: Plane
    header: Dataset
    reference: Tensor | None = None


def reconstruct_files(
    method: Callable[[Tensor], Tensor], settings: CtSettings, paths: Sequence[Path], output: Output
) -> Iterator[dict[str, Any] | Skipped]:
    inputs: list[Path | DicomFile] = []
    for path in paths:
        files = files_under(path) if path.is_dir() else [path]
        found = [_open(file) for file in files if file.name != SYNTHETIC_MARKER]
        strays = [entry for entry in found if type(entry) is Skipped]
        if len(strays) == len(found):
            example = f" {strays[0].path} is {strays[0].reason}." if strays else ""
            problem = f"{path} holds no sinogram and no axial CT.{example}"
            yield Unusable(path, f"{problem} See docs/ct.md.")
            continue
        yield from (entry for entry in found if isinstance(entry, Skipped))
        inputs += [entry for entry in found if not isinstance(entry, Skipped)]
    volumes: list[Volume] = [entry for entry in inputs if isinstance(entry, Path)]
    volumes += group_series(entry for entry in inputs if isinstance(entry, DicomFile))
    for volume in volumes:
        try:
            yield _reconstruct(method, settings, volume, output)
        except FedmoreError as error:
            yield Unusable(_paths(volume)[0], str(error))


def _open(path: Path) -> Path | DicomFile | Skipped:
    try:
        return path if _is_sinogram(path) or nifti.is_nifti(path) else axial_dicom(path)
    except FedmoreError as error:
        return Unusable(path, str(error))


def _paths(volume: Volume) -> list[Path]:
    return [volume] if isinstance(volume, Path) else [file.path for file in volume]


def _reconstruct(
    method: Callable[[Tensor], Tensor], settings: CtSettings, volume: Volume, output: Output
) -> dict[str, Any]:
    files = _paths(volume)
    first = files[0]
    scans = (
        _read_sinograms(first, settings.geometry)
        if _is_sinogram(first)
        else _simulate(volume, settings)
    )
    slices, planes, headers, scores, doses = [], [], [], [], []
    for scan in scans:
        image = method(scan.sinogram[None])
        slices.append(((image[0, 0] - 1) * 1000).round().clamp(-1024, 2**15 - 1).short().numpy())
        planes.append(scan.plane)
        doses += [dose.photons_in(scan.sinogram)] if scan.reference is None else []
        headers.append(scan.header)
        scores += [] if scan.reference is None else psnr(image, scan.reference[None]).tolist()

    source = first.parent if len(files) > 1 else first
    name = (
        source.resolve()
        .name.removesuffix(".gz")
        .removesuffix(source.suffix if len(files) == 1 else "")
    )
    output.folder.mkdir(parents=True, exist_ok=True)
    if (output.format or ("nifti" if isinstance(volume, Path) else "dicom")) == "nifti":
        target = unused_path(output.folder, name.removesuffix(".nii"), ".nii")
        nifti.write_nifti(target, np.stack(slices), planes)
    else:
        dose_note = ", simulated low dose" if scores else ""
        description = f"fedmore {settings.method}{dose_note}; not for diagnosis"
        target = unused_path(output.folder, name, "")
        write_series(target, np.stack(slices), planes, headers, description)
    score = float(np.mean(scores)) if scores else None
    row = {"path": str(source), "output": str(target), "slices": len(slices), "psnr": score}
    return row | {"caution": _other_dose(doses, settings.photons)}


def _other_dose(doses: list[float], trained: float) -> str | None:
    if not doses or 1 / _OTHER_DOSE < (found := float(np.median(doses))) / trained < _OTHER_DOSE:
        return None
    noise = "no noise" if np.isinf(found) else f"the noise of about {found:,.0f} photons a ray"
    return f"it has {noise}, and the model was trained on {trained:,.0f} photons"


def _simulate(volume: Volume, settings: CtSettings) -> Iterator[_Scan]:
    if isinstance(volume, Path):
        slices = [(volume, Dataset(), entry) for entry in read_ct(volume)]
    else:
        ordered = in_order((file, entry) for file in volume for entry in dicom_slices(file))
        slices = [(file.path, file.header, entry) for file, entry in ordered]
    for path, header, entry in slices:
        with reading(path):
            image, plane = fit(entry, settings.geometry)
        yield _Scan(dose.scan(image, settings.geometry, settings.photons), plane, header, image)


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
