"""A finding's probability, and the caution for an image of another kind."""

import numpy as np
import pytest
from scipy import ndimage

from tasks.base import Output
from tasks.registry import load_task
from tests.support.dbt import bright_spots, plain_breast, save_picture, save_table

VALUES = {"task": "dbt", "pixel_mm": 1, "picture_height_mm": 120}
TASK = load_task(VALUES)


def test_the_probability_is_the_share_of_such_findings_that_were_masses(tmp_path):
    pixels = plain_breast([(10, 60, 30)])[10]
    rows = [[f"{n}.png", f"p{n}", *([25, 55, 10, 10] if n < 5 else [""] * 4)] for n in range(20)]
    for number in range(20):
        save_picture(tmp_path / "data" / f"{number}.png", pixels + 4 * number * (pixels > 0))
    save_table(tmp_path / "data/boxes.csv", ["path", "patient", "x", "y", "width", "height"], *rows)
    samples = (next(TASK.prepare(record)) for record in TASK.scan(tmp_path / "data").records)
    buffers = TASK.tune(bright_spots, samples)

    smooth = ndimage.gaussian_filter(pixels.astype(float), 2) * (pixels > 0)
    paths = tmp_path / "data/0.png", save_picture(tmp_path / "smooth.png", smooth.astype(np.uint16))
    usual, other = TASK.predict(lambda x: bright_spots(x) | buffers, paths, Output(tmp_path))
    assert usual["score"] > 0.8
    assert usual["probability"] == pytest.approx(0.25, abs=0.04)
    assert usual["caution"] is None
    assert "unlike the images" in other["caution"]


@pytest.mark.parametrize(
    ("settings", "rounds"),
    [
        ({}, [6]),
        ({"keep_every": 4}, [4, 6]),
        ({"best_by": "loss", "evaluate_every": 2}, [2, 4, 6]),
        ({"network": "thesis"}, []),
    ],
)
def test_every_round_that_can_become_a_model_is_calibrated(settings, rounds):
    task = load_task(VALUES | {"rounds": 6} | settings)
    assert list(filter(task.tunes_after, range(1, 7))) == rounds
