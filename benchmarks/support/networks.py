"""Networks for angiograms that have had no tuning for speed."""

from torch import nn

from tasks.angiography.task import Angiography
from tasks.angiography.thesis import Network
from tasks.nn.channels_last import with_channels_last

TABLE_5_5 = {"task": "angiography", "network": "thesis"}
"""The job of every benchmark that needs a federation. Any framework can run its network."""


class Listed(nn.Sequential):
    """Table 5.5's layers, one after the other."""

    def __init__(self) -> None:
        super().__init__(*Network())


class Tuned(nn.Sequential):
    """The same as the task has them."""

    def __init__(self) -> None:
        super().__init__(with_channels_last(Network()))


class ResNet10(nn.Sequential):
    def __init__(self) -> None:
        from monai.networks.nets.resnet import resnet10

        super().__init__(
            resnet10(spatial_dims=2, n_input_channels=1, num_classes=1, conv1_t_stride=2)
        )


class WithResNet10(Angiography):
    gains_from_bfloat16 = False

    def build_model(self) -> nn.Sequential:
        return ResNet10()
