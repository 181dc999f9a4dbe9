import gzip
import shutil
import struct

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from fedmore.errors import FedmoreError
from tasks.mnist.data import digit_in_picture, write_idx
from tasks.registry import load_task
from tests.support.dicom import write_dicom

TASK = load_task({"task": "mnist"})
IMAGES = np.random.default_rng(0).integers(256, size=(3, 28, 28), dtype=np.uint8)


@pytest.fixture
def folder(tmp_path):
    write_idx(tmp_path / "t10k-images-idx3-ubyte", IMAGES)
    write_idx(tmp_path / "t10k-labels-idx1-ubyte", np.array([7, 0, 9], np.uint8))
    return tmp_path


def contents(folder):
    records = TASK.scan(folder).records
    samples = [next(TASK.prepare(record)) for record in records]
    assert np.array_equal([sample["image"] for sample in samples], IMAGES)
    return [(r.split, int(sample["digit"])) for r, sample in zip(records, samples, strict=True)]


def test_the_network_has_the_parameters_of_table_5_3():
    assert sum(parameter.numel() for parameter in TASK.build_model().parameters()) == 80_758


def test_plain_gzipped_and_both_give_the_same_digits_once(folder):
    expected, plain = [("test", 7), ("test", 0), ("test", 9)], list(folder.iterdir())
    assert contents(folder) == expected
    for path in plain:
        path.with_name(f"{path.name.replace('-idx', '.idx')}.gz").write_bytes(
            gzip.compress(path.read_bytes())
        )
    assert contents(folder) == expected
    assert len(TASK.scan(folder).skipped) == 2
    for path in plain:
        path.unlink()
    assert contents(folder) == expected


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("labels-idx1", b"\0\0\x08\x01\0\0\0\x02\x01\x02", "for each of the 3 images"),
        ("labels-idx1", b"\0\0\x08\x01\0\0\0\x03\x01\x02\x0a", "does not give a digit"),
        ("images-idx3", b"\0\0\x08\x03" + struct.pack(">3I", 3, 28, 28), "length does not fit"),
        ("images-idx3", b"\0\0\x08\x03" + struct.pack(">3I", 2**31, 28, 28), "claims the shape"),
        ("images-idx3", gzip.compress(b"anything", mtime=0), "should end in .gz"),
        ("images-idx3", b"", "Cannot read"),
    ],
)
def test_a_bad_file_is_named(folder, kind, content, message):
    (folder / f"t10k-{kind}-ubyte").write_bytes(content)
    with pytest.raises(FedmoreError, match=message):
        TASK.scan(folder)


def test_images_without_labels(folder):
    shutil.copy(folder / "t10k-images-idx3-ubyte", folder / "train-images-idx3-ubyte")
    with pytest.raises(FedmoreError, match="no file of labels"):
        TASK.scan(folder)


def test_a_dark_digit_in_a_corner_of_a_large_picture_becomes_like_mnist(tmp_path):
    picture = np.full((300, 200), 240, np.uint8)
    picture[10:110, 20:40] = 30
    Image.fromarray(picture).save(tmp_path / "one.png")
    digit = digit_in_picture(tmp_path / "one.png")
    assert (digit.shape, (digit == 255).sum(), (digit == 0).sum()) == ((28, 28), 80, 704)
    assert ndimage.center_of_mass(digit) == pytest.approx((14, 14), abs=0.5)


def test_a_pair_beside_its_copy_is_used_once(folder):
    for path in list(folder.iterdir()):
        shutil.copy(path, folder / f"copy of {path.name}")
    assert contents(folder) == [("test", 7), ("test", 0), ("test", 9)]
    assert "a copy of" in TASK.scan(folder).skipped[0].reason


def test_a_scan_of_a_patient_is_not_a_digit(tmp_path):
    with pytest.raises(FedmoreError, match="its modality is CT"):
        digit_in_picture(write_dicom(tmp_path / "chest.dcm", IMAGES[0], Modality="CT"))
