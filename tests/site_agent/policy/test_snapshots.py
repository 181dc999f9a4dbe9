import shutil

import pytest

from site_agent.policy.snapshots import Snapshot
from tasks.registry import load_task

TASK = load_task({"task": "angiography"})


@pytest.fixture
def copy(angiograms, tmp_path):
    return shutil.copytree(angiograms, tmp_path / "copy", copy_function=shutil.copy)


def snapshot_of(folder, secret=b"secret"):
    return Snapshot.take(TASK.scan(folder), secret)


def test_a_snapshot_follows_the_content_and_the_secret_and_not_the_place(angiograms, copy):
    assert snapshot_of(angiograms).digest == snapshot_of(copy).digest
    assert snapshot_of(angiograms).digest != snapshot_of(angiograms, b"other").digest


def test_it_counts_the_patients_whose_files_have_changed(angiograms, copy):
    first, *_, last = TASK.scan(copy).records
    for record in (first, last):
        record.path.write_bytes(record.path.read_bytes() + b"\0")
    assert snapshot_of(copy).patients_apart(snapshot_of(angiograms)) == 2


def test_rewriting_every_file_does_not_hide_one_patient_less(angiograms, copy):
    first, *others = TASK.scan(copy).records
    for record in others:
        record.path.write_bytes(record.path.read_bytes() + b"\0")
    table = copy / "labels.csv"
    lines = table.read_text().splitlines(keepends=True)
    table.write_text(
        "".join(line for line in lines if first.patient not in line.strip().split(","))
    )
    assert snapshot_of(copy).patients_apart(snapshot_of(angiograms)) == 1


def test_nor_does_renaming_every_patient(angiograms, copy):
    header, _, _, *lines = (copy / "labels.csv").read_text().splitlines()
    (copy / "labels.csv").write_text("\n".join([header, *(f"{line}-new" for line in lines)]))
    assert snapshot_of(copy).patients_apart(snapshot_of(angiograms)) == 1
