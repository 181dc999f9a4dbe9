"""A task that learns nothing, with a model of any size, for measuring all but the training."""

from pydantic import PositiveInt
from torch import nn

from fedmore.simulation import processes
from tasks.angiography.settings import AngiographySettings
from tasks.angiography.task import Angiography
from tasks.registry import TASKS, Entry


class BallastSettings(AngiographySettings):
    millions: PositiveInt = 1
    local_epochs: int = 0
    evaluate_every: int = 0


class Ballast(Angiography):
    settings: BallastSettings

    def build_model(self) -> nn.Sequential:
        millions = range(self.settings.millions)
        return nn.Sequential(*(nn.Linear(1000, 1000, bias=False) for _ in millions))


def install() -> None:
    TASKS["ballast"] = Entry(BallastSettings, "benchmarks.support.ballast:Ballast")
    TASKS["resnet10"] = Entry(AngiographySettings, "benchmarks.support.networks:WithResNet10")


def agents() -> None:
    install()
    processes.agents()
