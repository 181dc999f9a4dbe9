"""Small stand-ins for a trained detector and for breasts."""

import csv

import numpy as np
import torch
from PIL import Image

from tasks.dbt.data.entries import Entry
from tasks.dbt.data.loading import load_view
from tasks.dbt.data.names import ViewName
from tasks.dbt.synthetic.writing import Acquisition, write_volume
from tasks.registry import load_task, resolve_settings

SETTINGS = resolve_settings({"task": "dbt", "pixel_mm": 1})
SMALL = {"width": 2, "pixel_mm": 3, "slice_mm": 8, "patch": 32, "local_epochs": 1}
BOX_HEADER = ["PatientID", "StudyUID", "View", "Slice", "X", "Y", "Width", "Height"]


def plain_breast(bright=(), oblique=False, shape=(20, 120, 90)):
    """A left breast of even tissue, with a ball of 5 mm radius at each (slice, row, column)."""
    z, y, x = np.indices(shape) + 0.5
    half_width = np.where(oblique & (y < 70), 65, 45)
    inside = ((y - 70) / half_width) ** 2 + (x / 70) ** 2 < 1
    pixels = 300 + np.random.default_rng(0).normal(0, 20, shape)
    for centre in bright:
        pixels[np.linalg.norm([z - centre[0], y - centre[1], x - centre[2]], axis=0) < 5] = 900
    return (pixels * inside).astype(np.uint16)


def bright_spots(inputs):
    """In place of a network: it responds to whatever is far brighter than the tissue."""
    return {"response": (inputs["slices"][:, 1:2] > 4).float()}


def save_volume(path, pixels, view="lcc", patient="P1"):
    name = ViewName.parse(view)
    taken = Acquisition(patient, "S1", name, 45.0 if name.projection == "mlo" else 0.0)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_volume(path, np.ascontiguousarray(pixels), taken)
    return path


def save_picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels // 4).astype(np.uint8)).save(path)
    return path


def save_table(path, header, *rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def views_in(path, **settings):
    task = load_task({"task": "dbt", "pixel_mm": 1, **settings})
    return [load_view(Entry.from_record(r), task.settings)[0] for r in task.scan(path).records]


def value_at(view, centre):
    return float(torch.tensor(view.image[tuple((centre / view.voxel_mm).astype(int))]))
