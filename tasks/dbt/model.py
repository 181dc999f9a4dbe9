"""Table 4.2's U-Net, whose encoder has the shape of VGG16."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tasks.dbt.settings import FULL_WIDTH
from tasks.vgg import BLOCKS, WIDTHS

STRIDE = 32
"""The sides of an input are multiples of this."""

_DECODER = ((512, 256), (512, 256), (512, 128), (256, 64), (128, 64))
_HEAD = 32
_RARE = -3.0
"""The first logit of every pixel. Few pixels are masses."""


class UNet(nn.Module):
    """From three neighbouring slices to a logit for each pixel of the middle one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        skips = [filters * width // FULL_WIDTH for filters in WIDTHS]
        inputs = 3
        for count, filters in zip(BLOCKS["vgg16"], skips, strict=True):
            self.encoder.append(_convolutions(inputs, *[filters] * count))
            inputs = filters
        for pair, skip in zip(_DECODER, reversed(skips), strict=True):
            first, second = (filters * width // FULL_WIDTH for filters in pair)
            self.decoder.append(_convolutions(inputs + skip, first, second))
            inputs = second
        last = nn.Conv2d(_HEAD * width // FULL_WIDTH, 1, 3, padding=1)
        nn.init.constant_(last.get_parameter("bias"), _RARE)
        self.head = _convolutions(inputs, last.in_channels).append(last)

    def forward(self, slices: Tensor) -> Tensor:
        features, skips = slices.contiguous(memory_format=torch.channels_last), []
        for block in self.encoder:
            skips.append(block(features))
            features = functional.max_pool2d(skips[-1], 2)
        for block in self.decoder:
            features = torch.cat([functional.interpolate(features, scale_factor=2), skips.pop()], 1)
            features = block(features)
        logits: Tensor = self.head(features)
        return logits


def _convolutions(inputs: int, *widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for width in widths:
        convolution = nn.Conv2d(inputs, width, 3, padding=1)
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        nn.init.zeros_(convolution.get_parameter("bias"))
        layers.extend([convolution, nn.ReLU(inplace=True)])
        inputs = width
    return layers
