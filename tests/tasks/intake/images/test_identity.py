"""Whose each image is, and which images are there twice."""

import shutil

import numpy as np
import pytest
from PIL import Image
from pydicom.uid import RLELossless
from scipy import ndimage

from fedmore.errors import FedmoreError
from tasks.intake.labelled_images import scan_labelled_images
from tests.support.dicom import write_dicom


def pixels(seed):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(96, 96)), 4)
    return (128 + 30 * smooth / smooth.std()).clip(0, 255).astype(np.uint8)


def save_picture(path, seed, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(seed)).save(path, **options)
    return path


def scan(root, column=""):
    return scan_labelled_images(root, ("LCA", "RCA"), column)


def people(root, paths, column=""):
    """For each path, a number that its patient's files share."""
    patients = {record.path: record.patient for record in scan(root, column).records}
    numbers = {}
    return [numbers.setdefault(patients[path], len(numbers)) for path in paths]


def save_dicoms(root, headers, folder="LCA"):
    return [
        write_dicom(root / folder.format(n // 2) / f"{n}.dcm", pixels(n), **header)
        for n, header in enumerate(headers)
    ]


def save_table(root, header, paths, cells):
    rows = (f"{path.relative_to(root)},LCA,{cell}" for path, cell in zip(paths, cells, strict=True))
    (root / "labels.csv").write_text("\n".join([f"path,label,{header}", *rows]))


PAIRS = [number // 2 for number in range(24)]


def test_an_identifier_in_two_spellings(tmp_path):
    names = ["P-001", "p1", "0042", "42", "1-11", "11-1"]
    paths = save_dicoms(tmp_path, [{"PatientID": name} for name in names])
    assert people(tmp_path, paths) == [0, 0, 1, 1, 2, 3]


@pytest.mark.parametrize("identifier", ["", "ANONYMOUS", "Unknown"])
def test_without_an_identifier_a_study_is_a_patient(tmp_path, identifier):
    headers = [{"PatientID": identifier, "StudyInstanceUID": f"1.2.{n}"} for n in PAIRS]
    assert people(tmp_path, save_dicoms(tmp_path, headers)) == PAIRS


def test_one_identifier_for_people_born_on_different_days(tmp_path):
    headers = [
        {"PatientID": "1", "PatientName": f"N{n}", "PatientBirthDate": f"19{50 + n}0101"}
        for n in PAIRS
    ]
    assert people(tmp_path, save_dicoms(tmp_path, headers)) == PAIRS


def test_one_identifier_and_study_for_everybody_leaves_it_to_the_folders(tmp_path):
    headers = [{"PatientID": "1", "StudyInstanceUID": "1.2"}] * len(PAIRS)
    assert people(tmp_path, save_dicoms(tmp_path, headers, "LCA/patient {}")) == PAIRS


def test_one_identifier_for_many_studies_and_nothing_else_is_refused(tmp_path):
    save_dicoms(tmp_path, [{"PatientID": "0000", "StudyInstanceUID": f"1.{n}"} for n in PAIRS])
    with pytest.raises(FedmoreError, match=r"PatientID '0000'.*an identifier for each person"):
        scan(tmp_path)


def test_a_file_that_lost_its_identifier_joins_its_study(tmp_path):
    headers = [{"PatientID": name, "StudyInstanceUID": "1.2"} for name in ("p1", "")]
    save_dicoms(tmp_path, headers)
    assert [record.patient for record in scan(tmp_path).records] == ["p1", "p1"]


def test_pictures_that_are_named_for_their_patient(tmp_path):
    labels = ("LCA", "RCA")
    paths = [
        save_picture(tmp_path / labels[n % 2] / f"patient{n // 2}_run{n}.png", n) for n in range(24)
    ]
    assert people(tmp_path, paths) == PAIRS


def test_a_table_whose_column_looks_like_an_identifier_is_asked_about(tmp_path):
    paths = [save_picture(tmp_path / f"{n}.png", n) for n in range(60)]
    save_table(tmp_path, "akte", paths, [f"K{7000 + n // 2}" for n in range(60)])
    with pytest.raises(FedmoreError, match="patient=akte"):
        scan(tmp_path)
    assert people(tmp_path, paths, "akte") == [n // 2 for n in range(60)]
    assert people(tmp_path, paths, "none") == list(range(60))


def test_headers_overrule_a_column_that_numbers_records(tmp_path):
    paths = save_dicoms(tmp_path, [{"PatientID": f"p{n}"} for n in PAIRS])
    save_table(tmp_path, "record_id", paths, range(len(paths)))
    assert people(tmp_path, paths) == PAIRS


def test_a_missing_name_in_a_table_is_not_a_patient(tmp_path):
    paths = [save_picture(tmp_path / f"{n}.png", n) for n in range(4)]
    save_table(tmp_path, "patient", paths, ["P 07", "p7", "NA", "NA"])
    assert people(tmp_path, paths) == [0, 0, 1, 2]


@pytest.mark.parametrize(
    "copy",
    [
        lambda to: shutil.copy(to / "0.png", to / "0 (1).png"),
        lambda to: save_picture(to / "again.png", 0, compress_level=0),
        lambda to: save_picture(to / "preview.jpg", 0, quality=90),
        lambda to: write_dicom(to / "x.dcm", pixels(0), compress=RLELossless, PatientID="x"),
    ],
)
def test_a_copy_in_any_format_is_reported_and_used_once(tmp_path, copy):
    for seed in range(3):
        save_picture(tmp_path / "LCA" / f"{seed}.png", seed)
    path = copy(tmp_path / "LCA")
    catalogue = scan(tmp_path)
    assert [record.path.name for record in catalogue.records] == ["0.png", "1.png", "2.png"]
    assert [(entry.path, entry.reason) for entry in catalogue.skipped] == [
        (path, f"a copy of {tmp_path / 'LCA' / '0.png'}")
    ]


def test_two_names_that_share_an_image_are_one_patient(tmp_path):
    seeds = {"anna/a": 0, "anna/b": 1, "bert/a": 0, "bert/c": 2, "cleo/a": 3}
    paths = [save_picture(tmp_path / "LCA" / f"{name}.png", seed) for name, seed in seeds.items()]
    assert people(tmp_path, [*paths[:2], *paths[3:]]) == [0, 0, 0, 1]
