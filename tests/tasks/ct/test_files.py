"""From DICOM, NIfTI and sinograms, and back."""

import subprocess
from unittest.mock import patch

import nibabel
import numpy as np
import pydicom
import pytest
import torch

from fedmore.errors import FedmoreError
from site_agent.predict import predict
from tasks.base import Output
from tasks.catalogue import Skipped, Unusable
from tasks.ct.data import fit, read_ct
from tasks.ct.listing import axial_dicom
from tasks.ct.operators import dose
from tasks.inspection import inspect
from tasks.intake.images.dicom import build_dataset
from tasks.registry import load_task
from tests.support.ct import BONE_AT, SMALL, untrained_model, write_ct, write_volume
from tests.support.programs import require

FINE = {"size": 64, "angles": 200, "detectors": 128, "photons": 1e8}
TASK = load_task(SMALL | FINE)
GEOMETRY = TASK.settings.geometry


def bone_in(units, plane):
    row, column = np.argwhere(units > 500).mean(0)
    return (
        plane.origin
        + row * plane.spacing[0] * plane.down
        + column * plane.spacing[1] * plane.across
    )[:2]


@pytest.mark.parametrize("shape", [(110, 200), (200, 330)], ids=["fits", "too wide"])
def test_a_slice_keeps_its_shape_place_and_all_its_body_without_its_padding(tmp_path, shape):
    image, plane = fit(*read_ct(write_ct(tmp_path / "slice", shape=shape)), GEOMETRY)
    assert plane.spacing == (max(256, 2 * shape[0]) / 64,) * 2
    assert (image.min(), image.max()) == (0, pytest.approx(2))
    area = image.sum() * plane.spacing[0] ** 2
    assert area == pytest.approx(np.pi * (90**2 + 12**2), rel=0.01)
    assert bone_in(1000 * (image[0].numpy() - 1), plane) == pytest.approx(BONE_AT, abs=2)


def test_a_body_outside_the_inscribed_circle_is_kept_and_reconstructed():
    image = torch.zeros(1, 64, 64)
    image[0, 4:10, 4:10] = 1
    task_model = TASK.build_model()
    made = TASK.infer(task_model, {"sinogram": dose.scan(image, GEOMETRY, 1e8)[None]})["image"]
    assert made[0, 0, 6:8, 6:8].mean().item() == pytest.approx(1, abs=0.05)


def test_nifti_in_any_axis_order_gives_the_same_slices_as_dicom(tmp_path):
    expected, _ = fit(
        *read_ct(write_ct(tmp_path / "a", spacing=(2, 2), shape=(110, 100))), GEOMETRY
    )
    for path in (
        write_volume(tmp_path / "a.nii"),
        write_volume(tmp_path / "b.nii.gz", flipped=True),
    ):
        slices = read_ct(path)
        assert [entry.plane.depth for entry in slices] == [0, 5, 10]
        assert torch.equal(fit(slices[0], GEOMETRY)[0], expected)


def test_a_copy_of_a_volume_is_not_another_patient(tmp_path):
    for name in ("train/a1.nii", "train/b2.nii"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_volume(tmp_path / name)
    catalogue = TASK.scan(tmp_path)
    assert [record.path.name for record in catalogue.records] == ["a1.nii"]
    assert "a copy of" in catalogue.skipped[0].reason
    (tmp_path / "test").mkdir()
    write_volume(tmp_path / "test" / "c3.nii")
    with pytest.raises(FedmoreError, match="same image, with different splits"):
        TASK.scan(tmp_path)


def test_nifti_that_is_not_in_hounsfield_units(tmp_path):
    nibabel.save(
        nibabel.Nifti1Image(np.ones((8, 8, 2), np.float32), np.eye(4)), tmp_path / "mr.nii"
    )
    with pytest.raises(FedmoreError, match="not CT in Hounsfield units"):
        read_ct(tmp_path / "mr.nii")


def test_what_is_not_axial_ct_is_skipped_with_the_reason(tmp_path):
    write_ct(tmp_path / "axial", RescaleType="Houndsfield Unit", ImageType=["DERIVED", "SECONDARY"])
    write_ct(tmp_path / "coronal", ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    write_ct(tmp_path / "mr", Modality="MR")
    write_ct(tmp_path / "scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    catalogue = TASK.scan(tmp_path)
    assert [record.path.name for record in catalogue.records] == ["axial"]
    reasons = [entry.reason for entry in catalogue.skipped]
    assert reasons == ["a reformat, not an axial slice", "not CT, but MR", "a localizer"]


def test_real_slices_are_used_and_real_reformats_are_not(real_data):
    catalogue = TASK.scan(real_data / "ct")
    assert (len(catalogue.records), len({r.patient for r in catalogue.records})) == (164, 59)
    for name in (
        "tcia_reformats/A002304_coronal.dcm",
        "barre/CT_JPEG70.dcm",
        "pydicom/eCT_Supplemental.dcm",
    ):
        assert isinstance(axial_dicom(real_data / "dicom_samples" / name), Skipped)


def reconstruct(tmp_path, path, image_format=None):
    (row,) = predict(untrained_model(**FINE), [path], Output(tmp_path / "out", image_format))
    return row


def assert_is_the_phantom(entry):
    assert bone_in(entry.pixels, entry.plane) == pytest.approx(BONE_AT, abs=2)
    assert abs(np.median(entry.pixels[abs(entry.pixels) < 300])) < 10


def test_a_series_becomes_a_valid_derived_series_in_the_same_place(tmp_path):
    require("dciodvfy")
    for number, height in enumerate([10, 0, 5]):
        write_ct(tmp_path / "chest" / str(number), height)
    rows = [reconstruct(tmp_path, tmp_path / "chest") for _ in range(2)]
    assert [row["output"] for row in rows] == [
        str(tmp_path / "out" / n) for n in ("chest", "chest-2")
    ]
    files = sorted((tmp_path / "out" / "chest").iterdir())
    assert [read_ct(path)[0].plane.depth for path in files] == [0, 5, 10]
    assert_is_the_phantom(*read_ct(files[0]))
    made, source = pydicom.dcmread(files[0]), pydicom.dcmread(tmp_path / "chest" / "1")
    assert (made.PatientName, made.StudyInstanceUID, made.ImageType[0]) == (
        "Müller^Zoë",
        "1.2.3",
        "DERIVED",
    )
    assert made.SeriesInstanceUID != source.SeriesInstanceUID
    assert made.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    verdict = subprocess.run(["dciodvfy", files[0]], capture_output=True, text=True).stderr
    assert "CTImage" in verdict
    assert "Error" not in verdict, verdict


def test_a_volume_becomes_nifti_in_the_same_place(tmp_path):
    row = reconstruct(tmp_path, write_volume(tmp_path / "scan.nii.gz", flipped=True))
    assert (row["output"], row["slices"]) == (str(tmp_path / "out" / "scan.nii"), 3)
    slices = read_ct(tmp_path / "out" / "scan.nii")
    assert [entry.plane.depth for entry in slices] == [0, 5, 10]
    assert_is_the_phantom(slices[2])


def test_a_sinogram_is_reconstructed(tmp_path):
    image, _ = fit(*read_ct(write_ct(tmp_path / "slice")), GEOMETRY)
    np.save(tmp_path / "scan.npy", dose.scan(image, GEOMETRY, 1e8)[0])
    assert reconstruct(tmp_path, tmp_path / "scan.npy", "dicom")["psnr"] is None
    (entry,) = read_ct(tmp_path / "out" / "scan" / "0001.dcm")
    assert np.abs(entry.pixels - 1000 * (image[0].numpy() - 1)).mean() < 25


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((128, 200)), "takes real numbers for 200 angles by 128 detectors"),
        (np.full((200, 128), 9000), "holds no line integrals"),
        (np.full((200, 128), np.nan), "holds no line integrals"),
        (np.exp(-3 * np.tile(np.hanning(128), (200, 1))), "holds no line integrals"),
        (np.array([{}]), "not a NumPy array"),
    ],
)
def test_a_sinogram_that_does_not_fit_is_refused(tmp_path, values, message):
    np.save(tmp_path / "scan.npy", values)
    refusal = reconstruct(tmp_path, tmp_path / "scan.npy")
    assert isinstance(refusal, Unusable)
    assert message in refusal.reason
    assert not (tmp_path / "out").exists()


def test_a_series_that_is_not_ct_is_refused(tmp_path):
    head = write_ct(tmp_path / "head" / "1", Modality="MR").parent
    refusal = reconstruct(tmp_path, head)
    assert isinstance(refusal, Unusable)
    assert "not CT, but MR" in refusal.reason
    assert not (tmp_path / "out").exists()


def test_uneven_slices_are_not_forced_into_nifti(tmp_path):
    for height in (0, 5, 20):
        write_ct(tmp_path / "chest" / str(height), height)
    assert "unevenly spaced" in reconstruct(tmp_path, tmp_path / "chest", "nifti").reason


def test_a_derived_series_keeps_the_issuer_of_its_patients_identifier(tmp_path):
    qualifiers = [build_dataset(UniversalEntityID="Klinikum Süd")]
    write_ct(
        tmp_path / "chest" / "1",
        IssuerOfPatientID="Süd",
        IssuerOfPatientIDQualifiersSequence=qualifiers,
    )
    reconstruct(tmp_path, tmp_path / "chest")
    made = pydicom.dcmread(tmp_path / "out" / "1" / "0001.dcm")
    assert (made.PatientID, made.IssuerOfPatientID) == ("p1", "Süd")
    assert made.IssuerOfPatientIDQualifiersSequence[0].UniversalEntityID == "Klinikum Süd"


def test_a_damaged_file_does_not_cost_the_others_their_results(tmp_path):
    write_ct(tmp_path / "chest" / "1.dcm")
    (tmp_path / "chest" / "2.dcm").write_bytes(b"not DICOM")
    refusal, row = predict(untrained_model(), [tmp_path / "chest"], Output(tmp_path / "out"))
    assert (type(refusal), refusal.path.name, row["slices"]) == (Unusable, "2.dcm", 1)
    found = inspect(TASK, TASK.scan(tmp_path / "chest"))
    assert [entry.path.name for entry in (*found.usable, *found.unreadable)] == ["1.dcm", "2.dcm"]


def test_a_header_is_parsed_once_to_list_it_and_once_to_reconstruct_it(tmp_path):
    for height in range(3):
        write_ct(tmp_path / "chest" / str(height), height)
    with patch("pydicom.dcmread", wraps=pydicom.dcmread) as parse:
        TASK.scan(tmp_path / "chest")
        assert parse.call_count == 3
        reconstruct(tmp_path, tmp_path / "chest")
        assert parse.call_count == 6
