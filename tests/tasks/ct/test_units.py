"""Hounsfield units, millimetres, and whose a volume is."""

import nibabel
import numpy as np
import pytest
import torch

from fedmore.errors import FedmoreError
from tasks.ct.data import fitted_images, read_ct
from tasks.registry import load_task
from tests.support.ct import SMALL, units_at, write_ct

TASK = load_task(SMALL)
UNITS = units_at(*(np.indices((100, 110, 2))[:2] * 2.0 + np.array([-90, -60])[:, None, None, None]))


def save_nifti(path, values=UNITS, size=2.0, unit="mm"):
    image = nibabel.Nifti1Image(values.astype(np.int16), np.diag([-size, -size, size, 1]))
    image.header.set_xyzt_units(unit)
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def fitted(path):
    return torch.stack(list(fitted_images(path, TASK.settings.geometry)))


def padded(values, padding):
    values = values.copy()
    values[:8] = padding
    return values


@pytest.mark.parametrize(
    "write",
    [
        lambda to: write_ct(to, RescaleIntercept=None, RescaleSlope=None),
        lambda to: write_ct(to, RescaleIntercept=0),
        lambda to: write_ct(to, RescaleIntercept=-2048),
        lambda to: save_nifti(to.with_suffix(".nii"), UNITS + 1024),
        lambda to: save_nifti(to.with_suffix(".nii"), padded(UNITS, -2048) + 1024),
        lambda to: save_nifti(to.with_suffix(".nii"), UNITS - 1024),
        lambda to: save_nifti(to.with_suffix(".nii"), UNITS.clip(-160, 240)),
    ],
    ids=["no rescale", "no intercept", "twice", "raised", "raised, padded", "lowered", "windowed"],
)
def test_other_units_are_refused(tmp_path, write):
    with pytest.raises(FedmoreError, match=r"scan.*not CT in Hounsfield units.*Export"):
        read_ct(write(tmp_path / "scan"))


def test_a_small_field_without_air_is_read_on_its_headers_word(tmp_path):
    water = np.full((110, 200), 1024, np.uint16).tobytes()
    (entry,) = read_ct(write_ct(tmp_path / "spine", PixelData=water))
    assert not entry.pixels.any()


def test_monochrome1_leaves_the_units_as_they_are(tmp_path):
    inverted = write_ct(tmp_path / "b", PhotometricInterpretation="MONOCHROME1")
    assert torch.equal(fitted(inverted), fitted(write_ct(tmp_path / "a")))


@pytest.mark.parametrize(("size", "unit"), [(0.002, "meter"), (2000, "micron"), (2, "unknown")])
def test_a_volume_is_the_same_in_any_unit_of_length(tmp_path, size, unit):
    other = save_nifti(tmp_path / "b.nii", size=size, unit=unit)
    assert torch.equal(fitted(other), fitted(save_nifti(tmp_path / "a.nii")))


@pytest.mark.parametrize(("size", "unit"), [(0.002, "unknown"), (2, "meter"), (0.02, "mm")])
def test_a_spacing_that_no_scan_has_is_refused(tmp_path, size, unit):
    with pytest.raises(FedmoreError, match=r"a\.nii.*Correct the spacing"):
        fitted(save_nifti(tmp_path / "a.nii", size=size, unit=unit))


@pytest.mark.parametrize(
    "names",
    [
        ("case{}/head.nii", "case{}/head_Tilt_1.nii"),
        ("{}0a7/plain.nii.gz", "{}0a7/with contrast/venous.nii.gz"),
        ("ct_{}.nii", "ct_{}_Eq_1.nii.gz"),
        ("plain/00{}.nii", "contrast/00{}_venous.nii"),
        ("sub-{}/ses-1/ct.nii", "derivatives/sub-{}_ses-2.nii"),
    ],
)
def test_several_volumes_of_one_person_are_one_patient_or_refused(tmp_path, names):
    paths = [tmp_path / name.format(person) for person in range(6) for name in names]
    for shade, path in enumerate(paths):
        save_nifti(path, UNITS + shade)
    if "plain/" in names[0]:
        with pytest.raises(FedmoreError, match="either the folders or the numbers"):
            TASK.scan(tmp_path)
        return
    patients = {record.path: record.patient for record in TASK.scan(tmp_path).records}
    found = [patients[path] for path in paths]
    assert found[::2] == found[1::2]
    assert len(set(found)) == 6


def test_a_volume_with_nothing_in_common_goes_by_its_path(tmp_path):
    for shade, name in enumerate(["imagesTr/Lung_001.nii.gz", "imagesTr/Lung_002.nii"]):
        save_nifti(tmp_path / name, UNITS + shade)
    patients = [record.patient for record in TASK.scan(tmp_path).records]
    assert patients == ["imagestr/lung_001.nii", "imagestr/lung_002.nii"]


def test_slices_that_name_nobody_go_by_their_folders_or_are_refused(tmp_path):
    def write(folder, number):
        nobody = {"PatientID": "ANONYMOUS", "PatientName": "", "StudyInstanceUID": ""}
        for height in (number, number + 10):
            path = tmp_path / folder / f"{height}.dcm"
            write_ct(path, height, SeriesInstanceUID=f"1.2.{number}", **nobody)

    for number in range(6):
        write(f"sorted/{number}", number)
        write("flat", number)
    records = TASK.scan(tmp_path / "sorted").records
    assert [record.patient for record in records] == [str(n) for n in range(6) for _ in "ab"]
    with pytest.raises(FedmoreError, match="nothing shows how many people"):
        TASK.scan(tmp_path / "flat")
