"""Phantoms, the o'clock system, fusion and predictions."""

import csv
import subprocess

import numpy as np
import pytest

from fedmore.totals import pool
from tasks.base import Output
from tasks.catalogue import Unusable
from tasks.dbt.detection.anatomy import find_nipple
from tasks.dbt.detection.matching import Clock, PlacedView
from tasks.dbt.detection.scoring import match_error, score_baselines
from tasks.dbt.synthetic.imaging import limited_angle
from tasks.registry import load_task
from tasks.synthetic import write_synthetic_data
from tests.support.dbt import bright_spots, plain_breast, save_volume, views_in
from tests.support.programs import require

TASK = load_task({"task": "dbt"})
UPPER_OUTER = {"cc": (16, 52, 25), "mlo": (10, 30, 30)}
"""In a plain breast, one place as each view shows it."""


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_synthetic_data(TASK, folder, samples=20, seed=3)
    return folder


@pytest.fixture(scope="module")
def views(phantoms):
    return views_in(phantoms)


def predict(*paths, out):
    return list(TASK.predict(bright_spots, paths, Output(out)))


def test_phantoms_are_valid_dicom(phantoms):
    require("dciodvfy")
    for path in sorted(phantoms.glob("*-1/*.dcm")):
        done = subprocess.run(["dciodvfy", path], capture_output=True, text=True)
        assert "BreastTomosynthesisImage" in done.stderr
        assert "Error" not in done.stderr


def test_a_limited_angle_smears_a_ball_through_the_slices_alone():
    ball = (np.linalg.norm(np.indices((41, 41, 41)) - 20, axis=0) < 5).astype(np.float32)
    image = limited_angle(ball)
    assert image[28, 20, 20] > 0.15 > max(image[20, 28, 20], image[20, 20, 28])


def test_phantoms_defeat_a_threshold_and_a_blob_filter(views):
    metrics = pool(map(score_baselines, views)).metrics()
    assert 0 < metrics["blob_sensitivity"]["4"] <= 1
    assert max(metrics[f"{name}_sensitivity"]["0.7"] for name in ("blob", "threshold")) < 0.65


def test_matching_on_phantoms_is_closer_than_the_thesis(views):
    placed, errors = list(map(PlacedView, views)), {}
    for first, second in zip(placed[::2], placed[1::2], strict=True):
        for name, error in (match_error(first, second) | match_error(second, first)).items():
            errors.setdefault(name, []).append(error**2)
    assert len(errors) == 4
    assert max(np.mean(squares) ** 0.5 for squares in errors.values()) < 21.9


def test_the_nipple_is_the_bump_and_not_the_farthest_point():
    y, x = np.indices((140, 100)) + 0.5
    inside = (((y - 70) / 60) ** 2 + (x / 80) ** 2 < 1) | (np.hypot(y - 95, x - 73) < 5)
    assert find_nipple(inside, np.ones(2)) == pytest.approx([95, 78], abs=2)


@pytest.mark.parametrize(
    ("outward", "upward", "left", "right"),
    [(0, 1, 12, 12), (1, 0, 3, 9), (0, -1, 6, 6), (0.87, 0.5, 2, 10), (-0.5, -0.87, 7, 5)],
)
def test_the_clock_is_read_from_the_front(outward, upward, left, right):
    assert [Clock(outward, upward, 40).hour(side) for side in (1, -1)] == [left, right]


@pytest.mark.parametrize(("side", "hours"), [("l", {1, 2}), ("r", {10, 11})])
def test_fusion_keeps_what_both_views_show_and_marks_down_the_rest(tmp_path, side, hours):
    flip = (2,) * (side == "r")
    for projection, extra in (("cc", [(4, 95, 40)]), ("mlo", [])):
        pixels = plain_breast([UPPER_OUTER[projection], *extra], projection == "mlo")
        save_volume(tmp_path / f"in/{projection}.dcm", np.flip(pixels, flip), side + projection)
    both, lone, other = predict(tmp_path / "in", out=tmp_path / "out")
    alone = predict(tmp_path / "in/cc.dcm", out=tmp_path / "out")
    assert [row["two_views"] for row in (both, lone, other, *alone)] == [True] * 3 + [False] * 2
    before = {row["y"]: row["score"] for row in alone}
    assert both["score"] == pytest.approx(before[both["y"]], abs=0.05)
    assert lone["score"] < 0.7 * before[lone["y"]]
    assert {both["o_clock"], other["o_clock"]} <= hours
    assert both["nipple_mm"] == pytest.approx(np.hypot(70 - 52, 70 - 25), abs=2)


def test_predictions_are_a_dbtex_table_and_pictures_that_overwrite_nothing(tmp_path):
    pixels = plain_breast([(12.5, 50, 30)])[:, :, ::-1]
    volume = save_volume(tmp_path / "in/a.dcm", pixels, "rcc", patient="=1+$^^$")
    save_volume(tmp_path / "in/b.dcm", plain_breast(), "lcc", patient="P2")
    (tmp_path / "in/c.dcm").write_bytes(b"broken")
    results = predict(tmp_path / "in", out=tmp_path / "out")
    assert [r.path.name for r in results if isinstance(r, Unusable)] == ["c.dcm"]
    assert [r["score"] is None for r in results if isinstance(r, dict)] == [False, True]

    (row,) = csv.DictReader((tmp_path / "out/predictions.csv").open())
    assert ",".join(row) == "PatientID,StudyUID,View,X,Width,Y,Height,Z,Depth,Score"
    assert (row["PatientID"], row["View"]) == ("'=1+$^^$", "rcc")
    pairs = ("X", "Width"), ("Y", "Height"), ("Z", "Depth")
    centre = [int(row[corner]) + int(row[size]) / 2 for corner, size in pairs]
    assert centre == pytest.approx([60, 50, 12], abs=1)
    predict(volume, out=tmp_path / "out")
    assert len(list((tmp_path / "out").glob("*.png"))) == 3
    assert (tmp_path / "out/predictions-2.csv").exists()


@pytest.mark.parametrize(
    ("tag", "flips", "side", "doubts"),
    [("rmlo", (), "left", False), ("lmlo", (1, 2), "left", False), ("rcc", (), None, True)],
)
def test_without_a_table_a_wrong_tag_is_corrected_or_flagged(tmp_path, tag, flips, side, doubts):
    pixels = np.flip(plain_breast([(10, 50, 30)], oblique="mlo" in tag), flips)
    (row,) = predict(save_volume(tmp_path / "a.dcm", pixels, tag), out=tmp_path)
    assert (row["side"], bool(row["caution"]), row["o_clock"] is None) == (side, doubts, doubts)
