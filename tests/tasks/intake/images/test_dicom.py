import csv
import hashlib
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import Dataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLosslessSV1, RLELossless

from fedmore.errors import FedmoreError
from tasks.intake.images import is_image, read_frames
from tasks.intake.images.dicom import open_dicom
from tasks.intake.images.series import group_series, in_order
from tests.support.dicom import write_dicom

PIXELS = np.arange(12, dtype=np.uint16).reshape(3, 4)
SAGITTAL = [0, 1, 0, 0, 0, -1]


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return [dataset]


def stored(path):
    return np.stack(list(open_dicom(path).pixels.frames()))


def read_series(*paths):
    files = map(open_dicom, paths)
    return [entry for _, entry in in_order((f, entry) for f in files for entry in f.slices())]


def test_real_samples_decode_to_their_listed_pixels_or_are_refused_with_the_cause(real_data):
    folder, refused = real_data / "dicom_samples", {}
    listed = list(csv.DictReader((folder / "index.csv").read_text().splitlines(keepends=True)))
    for entry in listed:
        path = folder / entry["path"]
        assert is_image(path)
        try:
            assert len(read_frames(path)) == int(entry["frames"])
        except FedmoreError as error:
            refused[path.name[:8]] = error.problem
            continue
        digest = hashlib.sha256(stored(path).astype("<i4").tobytes()).hexdigest()
        lossy = any(word in entry["path"] for word in ("J2KI", "JLSN", "JPLY", "CT0012"))
        assert lossy or digest.startswith(entry["pixels_sha256_int32le"]), path
    assert refused.keys() == {"CT_Impli"}
    assert "Photometric Interpretation" in refused["CT_Impli"]
    for lossy, exact in (
        ("XA1_JPLY", "XA1_JPLL"),
        ("CT1_JLSN", "CT1_UNC"),
        ("CT1_J2KI", "CT1_UNC"),
    ):
        ((first,), (second,)) = (
            read_frames(folder / "nema_wg04" / name) for name in (lossy, exact)
        )
        assert np.abs(first - second).mean() < 0.02 * np.ptp(second)
    assert not is_image(folder / "pydicom" / "dicomdir" / "DICOMDIR")


@pytest.mark.parametrize("name", ["CT1_JPLL", "CT1_JLSL", "CT1_J2KR", "CT1_RLE", "CT1_UNC"])
def test_a_real_file_cut_short_is_refused(real_data, tmp_path, name):
    content = (real_data / "dicom_samples" / "nema_wg04" / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    assert is_image(tmp_path / name)
    with pytest.raises(FedmoreError, match="Cannot read the image"):
        read_frames(tmp_path / name)


def write_lossless_jpeg(path, pixels, bits, photometric="MONOCHROME2", damage=b""):
    dataset = pydicom.dcmread(
        write_dicom(path, pixels, photometric, BitsStored=bits, HighBit=bits - 1)
    )
    stored = pixels.view(f"u{pixels.itemsize}") & (2**bits - 1)
    frame = imagecodecs.jpeg8_encode(stored, lossless=True, bitspersample=bits)
    dataset.PixelData = encapsulate([frame[:4] + damage + frame[4 + len(damage) :]])
    dataset.file_meta.TransferSyntaxUID = JPEGLosslessSV1
    dataset.save_as(path)
    return path


@pytest.mark.parametrize(
    ("pixels", "bits", "photometric"),
    [
        (PIXELS.astype(np.int16) * 300 - 2000, 12, "MONOCHROME2"),
        (np.arange(36, dtype=np.uint8).reshape(3, 4, 3) * 7, 8, "RGB"),
    ],
    ids=["signed", "colour"],
)
def test_lossless_jpeg(tmp_path, pixels, bits, photometric):
    path = write_lossless_jpeg(tmp_path / "image", pixels, bits, photometric)
    assert np.array_equal(stored(path)[0], pixels)


def test_a_damaged_jpeg_header_is_an_error_and_does_not_end_the_process(tmp_path):
    with pytest.raises(FedmoreError, match="Cannot read the image"):
        read_frames(write_lossless_jpeg(tmp_path / "image", PIXELS, 16, damage=bytes(40)))


def test_rescale_and_monochrome1(tmp_path):
    options = {"compress": RLELossless, "RescaleSlope": 2, "RescaleIntercept": -5}
    (frame,) = read_frames(write_dicom(tmp_path / "image", PIXELS, "MONOCHROME1", **options))
    assert np.array_equal(frame, 5 - 2.0 * PIXELS)


def test_an_enhanced_object_is_rescaled_frame_by_frame_and_put_in_order(tmp_path):
    per_frame = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, height]),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=100 * height),
        )[0]
        for height in (3, 1, 2)
    ]
    shared = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]),
        PixelMeasuresSequence=item(PixelSpacing=[1, 1]),
    )
    groups = {
        "PerFrameFunctionalGroupsSequence": per_frame,
        "SharedFunctionalGroupsSequence": shared,
    }
    path = write_dicom(tmp_path / "enhanced", np.stack([PIXELS] * 3), **groups)
    assert [entry.pixels[0, 1] for entry in read_series(path)] == [101, 201, 301]


def write_slice(path, shade, position, orientation=SAGITTAL, **elements):
    place = {"ImagePositionPatient": position, "ImageOrientationPatient": orientation}
    return write_dicom(
        path, PIXELS + shade, SeriesInstanceUID="1.2.3", PixelSpacing=[1, 1], **place, **elements
    )


def test_slices_are_ordered_by_geometry_and_a_localizer_stands_apart(tmp_path):
    # The normal of these sagittal slices points to -x. Names, numbers and heights all mislead.
    paths = [
        write_slice(tmp_path / str(number), shade, [-2 * shade, 0, number], InstanceNumber=number)
        for number, shade in enumerate([2, 0, 3, 1])
    ]
    localizer = write_slice(tmp_path / "localizer", 9, [0, 0, 0], orientation=[1, 0, 0, 0, 0, -1])
    groups = group_series(map(open_dicom, [*paths, localizer]))
    assert [[file.path for file in group] for group in groups] == [paths, [localizer]]
    found = [(entry.pixels[0, 0], entry.plane.depth) for entry in read_series(*paths)]
    assert found == [(0, 0), (1, 2), (2, 4), (3, 6)]
    with pytest.raises(FedmoreError, match="same position"):
        read_series(*paths, write_slice(tmp_path / "copy", 0, [0, 0, 1]))


def absurd_png(path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 12_000, 12_000, 8, 0, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))))


def absurd_dicom(path):
    dataset = pydicom.dcmread(write_dicom(path, PIXELS, compress=RLELossless))
    dataset.Rows, dataset.Columns, dataset.NumberOfFrames = 8000, 8000, 100_000
    dataset.save_as(path)


@pytest.mark.parametrize("write", [absurd_png, absurd_dicom])
def test_absurd_dimensions_are_refused_before_memory_is_taken(tmp_path, write):
    write(tmp_path / "image")
    tracemalloc.start()
    with pytest.raises(FedmoreError, match="past the limit"):
        read_frames(tmp_path / "image")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
