"""Files that are damaged, that promise more than they hold, or that contradict themselves."""

import gzip
import struct
import tracemalloc
import zlib
from unittest.mock import patch

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.uid import RLELossless

from fedmore.errors import FedmoreError
from tasks.ct.data import read_ct
from tasks.dbt.data.stacks import open_stack
from tasks.intake.images import read_frames
from tasks.intake.images.dicom import build_dataset
from tasks.intake.images.nifti import open_nifti
from tests.support.dicom import write_dicom

PIXELS = np.random.default_rng(0).integers(256, size=(64, 80), dtype=np.uint8)
VOLUME = np.dstack([PIXELS.astype(np.int16) * 5 - 1000] * 4)


def read_stack(path):
    return list(open_stack(path).frames())


def zero_tail(content):
    return content[: len(content) // 2].ljust(len(content), b"\0")


def cut_short(content):
    return content[: len(content) // 2]


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def save(path):
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(VOLUME, np.eye(4)), path)
    elif path.suffix == ".dcm":
        write_dicom(path, PIXELS, compress=RLELossless if "rle" in path.name else None)
    else:
        Image.fromarray(PIXELS).save(path)
    return path


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        *((name, flip_a_bit) for name in ("a.png", "a.nii.gz")),
        *((name, zero_tail) for name in ("a.png", "a.jpg", "rle.dcm", "a.nii.gz")),
        *((name, cut_short) for name in ("a.png", "a.jpg", "a.tif", "a.dcm", "a.nii", "a.nii.gz")),
    ],
)
def test_every_reader_refuses_a_damaged_file(tmp_path, name, damage):
    path = save(tmp_path / name)
    readers = (read_stack, read_ct if ".nii" in name else read_frames)
    assert all(read(path) for read in readers)
    path.write_bytes(damage(path.read_bytes()))
    for read in readers:
        with pytest.raises(FedmoreError, match=rf"{name}: \w+.*Export it again"):
            read(path)


def boastful_png(path):
    content = bytearray(save(path).read_bytes())
    content[16:24] = struct.pack(">II", 8000, 8000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)


def boastful_dicom(path):
    dataset = pydicom.dcmread(save(path))
    dataset.Rows, dataset.Columns, dataset.NumberOfFrames = 4000, 4000, 60
    dataset.save_as(path)


def boastful_nifti(path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((1000, 1000, 1000))
    header["vox_offset"] = 352
    content = header.binaryblock + bytes(4) + PIXELS.tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.png", boastful_png),
        ("a.dcm", boastful_dicom),
        ("a.nii", boastful_nifti),
        ("a.nii.gz", boastful_nifti),
    ],
)
def test_a_header_that_promises_too_much_takes_no_memory(tmp_path, name, write):
    write(tmp_path / name)
    tracemalloc.start()
    for read in (read_stack, read_ct if ".nii" in name else read_frames):
        with pytest.raises(FedmoreError, match=r"it holds .* it claims"):
            read(tmp_path / name)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_gzipped_volume_is_read_in_one_pass(tmp_path):
    file = open_nifti(save(tmp_path / "a.nii.gz"))
    with patch("zlib.decompressobj", wraps=zlib.decompressobj) as start:
        assert np.array_equal(list(file.frames()), VOLUME.T)
    assert start.call_count <= 2  # It makes one more at the end, for any further member.


def test_affines_that_disagree_on_left_and_right(tmp_path):
    image = nibabel.Nifti1Image(VOLUME, np.eye(4))
    image.set_qform(np.diag([-1, 1, 1, 1]), code=1, update_affine=False)
    nibabel.save(image, tmp_path / "a.nii")
    for read in (read_stack, read_ct):
        with pytest.raises(FedmoreError, match="disagree on left and right"):
            read(tmp_path / "a.nii")


FALLING = build_dataset(LUTDescriptor=[2, 0, 16])
FALLING.add_new("LUTData", "US", [4095, 0])


@pytest.mark.parametrize(
    ("photometric", "elements"),
    [
        ("MONOCHROME2", {"PresentationLUTShape": "INVERSE"}),
        ("MONOCHROME1", {"PresentationLUTShape": "IDENTITY"}),
        ("MONOCHROME2", {"VOILUTSequence": [FALLING]}),
    ],
)
def test_tags_that_disagree_on_polarity(tmp_path, photometric, elements):
    path = write_dicom(tmp_path / "a.dcm", PIXELS, photometric, **elements)
    for read in (read_stack, read_frames):
        with pytest.raises(FedmoreError, match=r"may be a negative\. Export it as"):
            read(path)


def test_monochrome1_with_inverse_is_inverted_once(tmp_path):
    path = write_dicom(tmp_path / "a", 255 - PIXELS, "MONOCHROME1", PresentationLUTShape="INVERSE")
    for read in (read_stack, read_frames):
        assert np.array_equal(read(path)[0] + 255, PIXELS)
