"""A folder of phantoms, with tables in the form of BCS-DBT's."""

import csv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from tasks.dbt.data.names import ViewName
from tasks.dbt.synthetic.imaging import expose
from tasks.dbt.synthetic.tissue import Breast
from tasks.dbt.synthetic.writing import Acquisition, write_volume

_NAMES = ("PatientID", "StudyUID", "View")
_BOX = ("Slice", "X", "Y", "Width", "Height", "VolumeSlices")
_SPLITS = ("train", "test", "train", "validation", "train", "test", "train", "test", "train")
"""More of them are tested than real data could spare, to narrow the figures' error."""
_POSITIONING_DEGREES = 5
"""How far the breast is typically turned from where the header's angle would have it."""

Rows = list[list[object]]


def write_phantoms(folder: Path, volumes: int, seed: int) -> None:
    def write(number: int) -> tuple[Rows, Rows]:
        return _write_breast(folder, seed, number, min(volumes - 2 * number, 2))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        files, boxes = zip(*pool.map(write, range(-(-volumes // 2))), strict=True)
    for name, columns, parts in (
        ("file-paths.csv", ("descriptive_path", "split"), files),
        ("boxes.csv", _BOX, boxes),
    ):
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([(*_NAMES, *columns), *(r for rows in parts for r in rows)])


def _write_breast(folder: Path, seed: int, number: int, views: int) -> tuple[Rows, Rows]:
    random = np.random.default_rng([seed, number])
    patient, study = f"synthetic-{seed}-{number + 1}", f"study-{seed}-{number + 1}"
    breast, side = Breast.grow(random), "lr"[random.integers(2)]
    files: Rows = []
    boxes: Rows = []
    for projection, degrees in [("cc", 0), ("mlo", int(random.integers(40, 61)))][:views]:
        name = ViewName(side, projection)
        turned = degrees + random.normal(0, _POSITIONING_DEGREES)
        exposure = expose(breast, turned, projection == "mlo", random)
        pixels, path = exposure.pixels, Path(patient, f"{name}.dcm")
        (folder / patient).mkdir(exist_ok=True)
        taken = Acquisition(patient, study, name, float(degrees))
        write_volume(folder / path, pixels if side == "l" else pixels[..., ::-1].copy(), taken)
        files.append([patient, study, name, path.as_posix(), _SPLITS[number % len(_SPLITS)]])
        for (z, y, x), (_, height, width) in exposure.masses:
            left = (x if side == "l" else pixels.shape[2] - x) - width / 2
            box = map(int, (z, left, y - height / 2, width, height, len(pixels)))
            boxes.append([patient, study, name, *box])
    return files, boxes
