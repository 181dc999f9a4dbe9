"""3D segmentation of NIfTI volumes in images/, with masks of the same names in labels/."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import nibabel
import numpy as np
from monai import transforms
from monai.data.synthetic import create_test_image_3d
from monai.losses.dice import DiceCELoss
from monai.metrics.meandice import compute_dice
from monai.networks.nets.unet import UNet
from torch import Tensor, nn

from fedmore.totals import MeanTotals
from tasks.base import Infer, Task, Tensors
from tasks.catalogue import Catalogue, Record
from tasks.intake.decoding import reading
from tasks.settings import BatchSize, LearningRate, TaskSettings

FOLDERS = {"image": "images", "label": "labels"}


class Settings(TaskSettings):
    batch_size: BatchSize = 2
    learning_rate: LearningRate = 1e-2
    side: int = 32


class Segmentation(Task[Settings]):
    synthetic_samples = 60

    def scan(self, path: Path) -> Catalogue:
        files = path.glob("images/[!.]*.nii*")
        records = [Record(f, f.name, companions=(path / "labels" / f.name,)) for f in files]
        return Catalogue.build(path, records, skipped=[])

    def preparation(self) -> dict[str, int]:
        return {"side": self.settings.side}

    def prepare(self, record: Record) -> Iterator[Tensors]:
        keys, size = list(FOLDERS), [self.settings.side] * 3
        steps = [
            transforms.LoadImaged(keys, ensure_channel_first=True),
            transforms.Orientationd(keys, "RAS"),
            transforms.Resized(keys, size, mode=("area", "nearest-exact")),
            transforms.NormalizeIntensityd("image"),
        ]
        with reading(record.path):
            case = transforms.Compose(steps)({"image": record.path, "label": record.companions[0]})
        yield {"image": case["image"].as_tensor(), "label": (case["label"].as_tensor() > 0).float()}

    def build_model(self) -> nn.Module:
        return UNet(3, 1, 1, channels=(8, 16, 32), strides=(2, 2), norm="batch", bias=False)

    def loss(self, model: nn.Module, batch: Tensors) -> Tensor:
        return DiceCELoss(sigmoid=True).forward(model(batch["image"]), batch["label"])

    def infer(self, model: nn.Module, inputs: Tensors) -> Tensors:
        return {"logits": model(inputs["image"])}

    def evaluate(self, infer: Infer, samples: Sequence[Tensors]) -> MeanTotals:
        batch = self.collate(samples)
        found = infer({"image": batch["image"]})["logits"] > 0
        return MeanTotals.count(dice=compute_dice(found, batch["label"], ignore_empty=False))

    def synthesise(self, folder: Path, samples: int, seed: int) -> None:
        random = np.random.RandomState(seed)
        for number in range(samples):
            pair = create_test_image_3d(32, 32, 32, 3, 8, 3, 0.9, 1, random_state=random)
            for name, volume in zip(FOLDERS.values(), pair, strict=True):
                (folder / name).mkdir(exist_ok=True)
                nibabel.save(
                    nibabel.Nifti1Image(volume, np.eye(4)), folder / name / f"{number}.nii.gz"
                )
