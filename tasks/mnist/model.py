"""The network of Vizitiu 2020, Table 5.3."""

from torch import nn

from tasks.mnist.data import LABELS
from tasks.nn.channels_last import with_channels_last
from tasks.nn.layered import initialise_for_sigmoids


def build_network() -> nn.Sequential:
    """The table's final softmax is in the loss, and in `predict`."""
    network = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding="same"), nn.Sigmoid(), nn.AvgPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding="same"), nn.Sigmoid(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(784, 100), nn.Sigmoid(), nn.Linear(100, len(LABELS))),
    )
    return with_channels_last(initialise_for_sigmoids(network))
