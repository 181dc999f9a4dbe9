"""VGG's convolutions (Simonyan and Zisserman 2015)."""

from torch import nn

BLOCKS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}

WIDTHS = (64, 128, 256, 512, 512)


def convolutions(name: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    inputs = 3
    for count, width in zip(BLOCKS[name], WIDTHS, strict=True):
        for _ in range(count):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU()]
            inputs = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers[:-2])
