"""A task whose model has all that a published one may: large, frozen, tied and odd tensors."""

import torch
from torch import nn
from torch.nn import functional

from tasks.angiography.settings import AngiographySettings
from tasks.angiography.task import Angiography
from tasks.base import Task
from tasks.nn.layered import LayeredTask


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(64, 512).requires_grad_(False)
        self.first, self.second, self.head = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)
        self.second.weight = self.first.weight
        self.gain = nn.Parameter(torch.tensor([34.0]))
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("chosen", torch.tensor([3, 100, 200, 511]))
        self.register_buffer("mask", torch.tensor([0, 0, 0, -torch.inf]))
        self.register_buffer("seed", torch.tensor([2**62 + 1]))
        self.register_buffer("flags", torch.tensor([True, False]))

    def forward(self, frames):
        features = self.body(functional.adaptive_avg_pool2d(frames, 8).flatten(1))[:, self.chosen]
        hidden = self.second(self.first(self.norm(features)).tanh())
        return self.head((hidden + self.mask).softmax(1)) * self.gain / 34


class FineTuning(Angiography, Task[AngiographySettings]):
    def build_model(self):
        return Network()

    infer, tune = LayeredTask.infer, Task.tune


def install(folder):
    (info := folder / "fine_tuning-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: fine-tuning\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        f"[fedmore.tasks]\nfine-tuning = {__name__}:FineTuning\n"
    )
    return folder
