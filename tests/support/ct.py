import nibabel
import numpy as np

from fedmore.protocol.settings import Aggregate
from site_agent.storage.models import ModelFile, Provenance
from site_agent.training.trainer import build_model
from tasks.registry import load_task
from tests.support.dicom import write_dicom

SMALL = {"task": "ct", "size": 32, "angles": 40, "detectors": 48, "iterations": 2, "width": 4}
BONE_AT = np.array([-40.0, 70.0])
"""Towards the patient's left and back, in millimetres."""


def untrained_model(**settings):
    """As Learned Primal-Dual, it gives FBP."""
    task = load_task({**SMALL, **settings})
    origin = Aggregate(round=1, identity="0" * 64)
    provenance = Provenance(
        job="job", settings=task.settings.as_given(), aggregate=origin, synthetic=True
    )
    return ModelFile(provenance, build_model(task).state_dict())


def units_at(x, y):
    water = np.where(np.hypot(x - 10, y - 50) < 90, 0, -1000)
    return np.where(np.hypot(x - BONE_AT[0], y - BONE_AT[1]) < 12, 1000, water)


def write_ct(path, height=0, spacing=(2.0, 1.0), shape=(110, 200), **elements):
    y, x = (
        np.indices(shape) * np.array(spacing)[:, None, None] + np.array([-60, -90])[:, None, None]
    )
    stored = (units_at(x, y) + 1024).astype(np.uint16)
    stored[:3] = 63536
    header = {
        "Modality": "CT",
        "PatientID": "p1",
        "PatientName": "Müller^Zoë",
        "SpecificCharacterSet": "ISO_IR 100",
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": "1.2.3.4",
        "ImagePositionPatient": [-90, -60, height],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PixelSpacing": list(spacing),
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
        "PixelPaddingValue": 63536,
    }
    return write_dicom(path, stored, **header | elements)


def write_volume(path, flipped=False):
    x, y, _ = np.indices((100, 110, 3)) * 2.0 + np.array([-90, -60, 0])[:, None, None, None]
    affine = np.array([[-2.0, 0, 0, 90], [0, -2, 0, 60], [0, 0, 5, 0], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(units_at(x, y).astype(np.int16), affine)
    nibabel.save(image.as_reoriented([[2, -1], [0, 1], [1, -1]]) if flipped else image, path)
    return path
