"""Borders, dark frames, negatives and other modalities."""

import numpy as np
import pytest
import torch
from PIL import Image

from fedmore.errors import FedmoreError
from tasks.angiography.data import filled_frames
from tasks.angiography.synthetic import draw_angiogram
from tasks.inspection import inspect
from tasks.intake.images.dicom import build_dataset
from tasks.registry import load_task
from tests.support.dicom import write_dicom

FRAME = draw_angiogram("RCA", np.random.default_rng(0))
TASK = load_task({"task": "angiography"})
Y, X = np.indices(FRAME.shape) + 1
NOISE = np.random.default_rng(1).integers(256, size=FRAME.shape)
CIRCLE = np.hypot(Y - 120, X - 136) <= 112
BOX = (X >= 21) & (X <= 240) & (Y >= 11) & (Y <= 230)


@pytest.fixture
def read(tmp_path):
    def best(pixels, most=1, **elements):
        path = write_dicom(tmp_path / "cine.dcm", np.asarray(pixels).astype(np.uint8), **elements)
        return filled_frames(path, most)

    return best


def rectangle(kind):
    sides = {
        "LeftVertical": 21,
        "RightVertical": 240,
        "UpperHorizontal": 11,
        "LowerHorizontal": 230,
    }
    return {f"{kind}Shape": "RECTANGULAR", **{f"{kind}{s}Edge": at for s, at in sides.items()}}


ROUND = {
    "ShutterShape": "CIRCULAR",
    "CenterOfCircularShutter": [120, 136],
    "RadiusOfCircularShutter": 112,
}
POLYGON = {
    "ShutterShape": "POLYGONAL",
    "VerticesOfThePolygonalShutter": [11, 21, 11, 240, 230, 240, 230, 21],
}
ENHANCED = {
    "SharedFunctionalGroupsSequence": [
        build_dataset(FrameDisplayShutterSequence=[build_dataset(**rectangle("Shutter"))])
    ]
}


@pytest.mark.parametrize("tags", [rectangle("Shutter"), rectangle("Collimator"), POLYGON, ENHANCED])
def test_what_a_header_hides_is_cut_away(read, tags):
    assert torch.equal(read(np.where(BOX, FRAME, NOISE), **tags), read(FRAME[10:230, 20:240]))


def test_what_lies_behind_a_round_shutter_changes_nothing(read):
    assert torch.equal(read(np.where(CIRCLE, FRAME, NOISE), **ROUND), read(FRAME, **ROUND))


@pytest.mark.parametrize("shade", [0, 90, 255])
@pytest.mark.parametrize("margins", [40, ((0, 0), (70, 30))])
def test_margins_change_nothing(read, shade, margins):
    assert torch.equal(read(np.pad(FRAME, margins, constant_values=shade)), read(FRAME))


@pytest.mark.parametrize(
    ("field", "tags", "border"),
    [(CIRCLE, ROUND, 0), (CIRCLE, ROUND, 255), (BOX, POLYGON, 5 + FRAME // 16 + NOISE // 64)],
    ids=["black", "white", "scatter"],
)
def test_a_border_that_no_header_states_is_found(read, field, tags, border):
    found, stated = (
        torch.nn.functional.avg_pool2d(frames.float(), 16).numpy().ravel()
        for frames in (read(np.where(field, FRAME, border)), read(FRAME, **tags))
    )
    assert np.corrcoef(found, stated)[0, 1] > 0.93
    assert found.std() == pytest.approx(stated.std(), rel=0.1)


@pytest.mark.parametrize(
    "dark", [NOISE // 50, FRAME // 12 + NOISE // 40, 255 - NOISE // 50], ids=["off", "dim", "flash"]
)
@pytest.mark.parametrize("count", [1, 4])
def test_frames_that_are_not_exposed_are_passed_over(read, dark, count):
    frames = read([*[dark] * count, FRAME, FRAME], most=5)
    assert len(frames) == 2
    assert torch.equal(frames[:1], read(FRAME))


@pytest.mark.parametrize(
    ("pixels", "elements", "cause"),
    [
        (NOISE // 50, {}, "nothing but noise"),
        (255 - FRAME, {}, "a negative"),
        (FRAME, {"PhotometricInterpretation": "MONOCHROME1"}, "a negative"),
        (FRAME, {"Modality": "CT"}, "its modality is CT"),
        (FRAME, {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.4"}, "its modality is MR"),
        (FRAME, {**ROUND, "RadiusOfCircularShutter": 3}, "hides nearly all"),
    ],
)
def test_training_and_predict_refuse_what_is_no_angiogram(tmp_path, pixels, elements, cause):
    path = write_dicom(tmp_path / "RCA" / "a.dcm", pixels.astype(np.uint8), **elements)
    (unreadable,) = inspect(TASK, TASK.scan(tmp_path)).unreadable
    (refusal,) = TASK.predict(None, [path])
    assert all(cause in entry.reason and "a.dcm" in entry.reason for entry in (unreadable, refusal))


def test_real_frames_are_read_and_their_negatives_are_not(tmp_path, real_data):
    paths = sorted((real_data / "samples" / "angiography_512").iterdir())
    assert len(paths) == 8
    for path in paths:
        assert filled_frames(path, 1).shape == (1, 1, 256, 256)
        Image.fromarray(255 - np.asarray(Image.open(path).convert("L"))).save(tmp_path / "a.png")
        with pytest.raises(FedmoreError, match="a negative"):
            filled_frames(tmp_path / "a.png", 1)
