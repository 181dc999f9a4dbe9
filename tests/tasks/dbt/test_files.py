"""Volumes, pictures, masks and their tables."""

import shutil
import tracemalloc

import nibabel
import numpy as np
import pydicom
import pytest

from fedmore.errors import FedmoreError
from tasks.base import Output
from tasks.dbt.data.names import ViewName
from tasks.inspection import inspect
from tasks.registry import load_task
from tests.support.dbt import (
    BOX_HEADER,
    bright_spots,
    plain_breast,
    save_picture,
    save_table,
    save_volume,
    value_at,
    views_in,
)

MASS = (6, 50, 30)
BOX = [6, 25, 45, 10, 10]
MIRRORED_BOX = [6, 55, 45, 10, 10]
PATHS_HEADER = ["PatientID", "StudyUID", "View", "descriptive_path"]
TASK = load_task({"task": "dbt"})


def bcs_folder(folder, pixels, view, box, tag=None):
    save_volume(folder / "P1/1-1.dcm", pixels, tag or view)
    save_table(folder / "file-paths.csv", PATHS_HEADER, ["P1", "S1", view, "P1/1-1.dcm"])
    save_table(folder / "boxes.csv", BOX_HEADER, ["P1", "S1", view, *box])
    return folder


@pytest.fixture(scope="module")
def left(tmp_path_factory):
    return bcs_folder(tmp_path_factory.mktemp("left"), plain_breast([MASS]), "lcc", BOX)


@pytest.mark.parametrize(
    ("flips", "view", "tag", "box"),
    [
        ((2,), "rcc", "rcc", MIRRORED_BOX),
        ((), "lcc", "rcc", BOX),
        ((1, 2), "lcc", "lcc", BOX),
        ((1,), "rcc", "lcc", MIRRORED_BOX),
    ],
    ids=["right", "wrong tag", "stored turned", "both"],
)
def test_a_volume_gives_one_view_however_it_is_stored_or_tagged(
    left, tmp_path, flips, view, tag, box
):
    (expected,) = views_in(left)
    (found,) = views_in(bcs_folder(tmp_path, np.flip(plain_breast([MASS]), flips), view, box, tag))
    assert found.side == (1 if view == "lcc" else -1)
    assert found.image == pytest.approx(expected.image, abs=0.01)
    assert found.masses == pytest.approx(expected.masses)
    assert value_at(found, found.masses[0, 0]) > 4
    centre, size = found.in_source(found.masses)[0]
    assert [centre[0] - 0.5, *(centre - size / 2)[:0:-1]] == pytest.approx(box[:3])


def test_slices_stored_from_the_paddle_down_are_put_in_order(left, tmp_path):
    bcs_folder(tmp_path, plain_breast([(6.5, 50, 30)])[::-1], "lcc", [13, *BOX[1:]])
    dataset = pydicom.dcmread(tmp_path / "P1/1-1.dcm")
    dataset.PerFrameFunctionalGroupsSequence = dataset.PerFrameFunctionalGroupsSequence[::-1]
    dataset.save_as(tmp_path / "P1/1-1.dcm")
    (found,) = views_in(tmp_path)
    assert found.masses == pytest.approx(views_in(left)[0].masses)
    assert value_at(found, found.masses[0, 0]) > 4


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_nifti_gives_what_dicom_gives(left, tmp_path, suffix):
    nibabel.save(nibabel.Nifti1Image(plain_breast([MASS]).T, np.eye(4)), tmp_path / f"a{suffix}")
    save_table(
        tmp_path / "boxes.csv", ["path", *BOX_HEADER], [f"a{suffix}", "P1", "S1", "lcc", *BOX]
    )
    (found,), (expected,) = views_in(tmp_path), views_in(left)
    assert np.array_equal(found.image, expected.image)
    assert found.masses == pytest.approx(expected.masses)


def test_a_volume_is_never_whole_in_memory(tmp_path):
    pixels = np.broadcast_to(plain_breast()[0].repeat(4, 0).repeat(4, 1), (60, 480, 360))
    bcs_folder(tmp_path, pixels, "lcc", [6, 100, 200, 40, 40])
    tracemalloc.start()
    views_in(tmp_path, pixel_mm=4, slice_mm=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.size * pixels.itemsize / 2


def test_the_archives_folder_names_are_found_and_what_is_absent_is_said(tmp_path):
    for i in (1, 2, 3):
        save_volume(tmp_path / f"P1/study/1.000000-NA-32081/1-{i}.dcm", plain_breast([MASS]) * i)
    views = ("lcc", "lcc1", "lcc2", "rcc")
    rows = [
        ["P1", "S1", v, f"DBT/P1/study/1.000000-32081/1-{i}.dcm"] for i, v in enumerate(views, 1)
    ]
    save_table(tmp_path / "BCS-DBT-file-paths-test-v2.csv", PATHS_HEADER, *rows)
    save_table(tmp_path / "BCS-DBT-boxes-test-v2.csv", BOX_HEADER, ["P1", "S1", "LCC", *BOX])
    labels = [["P1", "S1", "lcc1", 1, 0, 0, 0], ["P1", "S1", "lcc2", 0, 0, 0, 1]]
    save_table(
        tmp_path / "labels.csv",
        [*BOX_HEADER[:3], "Normal", "Actionable", "Benign", "Cancer"],
        *labels,
    )
    catalogue = TASK.scan(tmp_path)
    assert [(r.fields["view"], r.fields["label"], r.split) for r in catalogue.records] == [
        ("lcc", "with masses", "test"),
        ("lcc1", "without masses", "test"),
    ]
    absent, unboxed = (entry.reason for entry in catalogue.skipped)
    assert "1 of its 4 volumes" in absent
    assert "line 3 gives it a lesion" in unboxed


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["lcc", 6, 85, 45, 10, 10], "line 3: the box lies outside .* 90 columns"),
        (["lcc", 20, 25, 45, 10, 10], "line 3: the box lies outside .* slices 0 to 19"),
        (["lcc", 6, 25, -8, 10, 10], "line 3: the box lies outside"),
        (["lcc", 6, 78, 2, 10, 10], "line 3: the box lies outside the breast"),
        (["lcc", "", 25, 45, 10, 10], "line 3: .* the box has no slice"),
        (["lcc", 6, 25, 45, 0, 10], "line 3: the box has no size"),
        (["lcc", 6, 25, 45, "", 10], "line 3: the box lacks"),
        (["lxccl", *BOX], "line 3: the view 'lxccl' is unknown"),
        (["rcc", *BOX], "line 3: no table says which file"),
    ],
)
def test_a_bad_row_is_named(left, tmp_path, row, message):
    folder = shutil.copytree(left, tmp_path / "copy")
    save_table(folder / "boxes.csv", BOX_HEADER, ["P1", "S1", "lcc", *BOX], ["P1", "S1", *row])
    with pytest.raises(FedmoreError, match=message):
        views_in(folder)


def test_a_box_table_that_lacks_a_column_is_not_taken_for_no_masses(left, tmp_path):
    folder = shutil.copytree(left, tmp_path / "copy")
    (folder / "boxes.csv").unlink()
    save_table(folder / "lesions.csv", [*BOX_HEADER[:-2], "W", "H"], ["P1", "S1", "lcc", *BOX])
    with pytest.raises(FedmoreError, match=r"lesions.csv has no header with the columns width, h"):
        TASK.scan(folder)


def test_a_volume_that_is_cut_short_is_unreadable(left, tmp_path):
    file = shutil.copytree(left, tmp_path / "copy") / "P1/1-1.dcm"
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(FedmoreError, match="Cannot read the image"):
        views_in(tmp_path / "copy")


@pytest.mark.parametrize("listed", [True, False])
def test_masks_give_outlines_and_boxes(tmp_path, listed):
    pixels = plain_breast([(10, 50, 30), (10, 90, 20)])[10, :, ::-1]
    save_picture(tmp_path / "P_7_RIGHT_CC_FULL.png", pixels)
    save_picture(tmp_path / "P_7_RIGHT_CC_MASK.png", (pixels > 800) * 8)
    if listed:
        save_table(
            tmp_path / "t.csv", ["path", "mask"], ["P_7_RIGHT_CC_FULL.png", "P_7_RIGHT_CC_MASK.png"]
        )
    (view,) = views_in(tmp_path, picture_height_mm=120)
    assert (TASK.scan(tmp_path).records[0].patient, view.side) == ("p_7", -1)
    assert view.in_source(view.masses)[:, :, 1:].tolist() == [
        [[50, 60], [10, 10]],
        [[90, 70], [10, 10]],
    ]
    assert np.array_equal(view.outlines, view.image > 3)


def test_a_mask_of_zeros_and_ones_counts_and_one_of_the_whole_breast_is_refused(tmp_path):
    pixels = plain_breast([MASS])[6]
    save_picture(tmp_path / "a.png", pixels)
    save_picture(tmp_path / "a_mask.png", (pixels > 800) * 4)
    assert len(views_in(tmp_path, picture_height_mm=60)[0].masses) == 1
    save_picture(tmp_path / "a_mask.png", (pixels < 800) * 1020)
    with pytest.raises(FedmoreError, match="covers most of the breast"):
        views_in(tmp_path)


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (["ROI mask"], [["a.png", 25, 45, 10, 10, "m.png"]], "has the column roi_mask"),
        ([], [["a.png", 0.3, 0.4, 0.1, 0.1]], "in pixels, not in shares"),
        ([], [["a.png", 25, 45, 10, 10], ["", 9, 60, 8, 8]], "line 3: the path is empty"),
        (["mask"], [["a.png", 9, 60, 8, 8, ""], ["a.png", *[""] * 4, "m.png"]], "line 3: some"),
    ],
)
def test_a_table_that_would_lose_a_mass_is_refused(tmp_path, header, rows, message):
    for name in ("a.png", "m.png"):
        save_picture(tmp_path / name, plain_breast([MASS])[6])
    save_table(tmp_path / "t.csv", ["path", "x", "y", "width", "height", *header], *rows)
    with pytest.raises(FedmoreError, match=message):
        TASK.scan(tmp_path)


def test_one_patients_pictures_stay_together_and_copies_are_left_out(tmp_path):
    names = ["case7/2019_LCC", "case7/2021_LCC", "case8_left_CC", "case8_visit2_L_MLO", "case9_cc"]
    for number, name in enumerate(names):
        pixels = plain_breast([MASS])[3 + min(number, 3)]
        save_picture(tmp_path / f"{name}.png", pixels)
        save_picture(tmp_path / f"{name}_mask.png", (pixels > 800) * 1020)
    catalogue = TASK.scan(tmp_path)
    assert [record.patient for record in catalogue.records] == ["case7", "case7", "case8", "case8"]
    assert [entry.path.stem for entry in catalogue.skipped] == ["case9_cc"]


def test_a_view_taken_twice_is_told_apart_and_a_sideways_one_gets_no_place(tmp_path):
    for name in "ab":
        save_volume(tmp_path / f"in/{name}.dcm", plain_breast([MASS]))
    save_volume(tmp_path / "in/c.dcm", plain_breast([MASS]).swapaxes(1, 2), patient="P2")
    a, b, c = TASK.predict(bright_spots, [tmp_path / "in"], Output(tmp_path / "out"))
    assert [(row["view"], row["caution"]) for row in (a, b)] == [("lcc", None), ("lcc1", None)]
    assert a["slice"] == pytest.approx(MASS[0], abs=1)
    assert (c["o_clock"], c["nipple_mm"], "turn it" in c["caution"]) == (None, None, True)


@pytest.mark.parametrize(
    ("text", "name"),
    [("R MLO", "rmlo"), ("LEFT_CC", "lcc"), ("lmlo1", "lmlo1"), ("R-10226", "mlo"), ("rcc", "rcc")],
)
def test_views_have_many_spellings(text, name):
    assert str(ViewName.parse(text)) == name


@pytest.mark.parametrize(
    ("folder", "images", "patients"),
    [("mammography", 594, 338), ("dbt_slices", 109, 50), ("mammography/mask_examples", 2, 1)],
)
def test_the_real_folders_are_read_whole(real_data, folder, images, patients):
    task = load_task({"task": "dbt", "pixel_mm": 3})
    found = inspect(task, task.scan(real_data / folder))
    assert (len(found.usable), found.patients, found.unreadable) == (images, patients, [])
