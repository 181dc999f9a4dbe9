"""The Perceptual PD-WGAN's critic and losses (Vizitiu 2020, Eq. 3.7 to 3.13)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from tasks.ct.settings import CtSettings
from tasks.nn.pretrained import vgg_features

_PENALTY = 10
_IMAGENET_MEAN, _IMAGENET_SPREAD = 0.45, 0.226


def build_critic(width: int) -> nn.Sequential:
    """A score for each patch. It has no normalisation, since the penalty is for each image."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((1, width, 2 * width, 4 * width)):
        layers += [nn.Conv2d(inputs, outputs, 4, stride=2, padding=1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(4 * width, 1, 3, padding=1))


def critic_loss(critic: nn.Module, made: Tensor, real: Tensor) -> Tensor:
    share = torch.rand(len(real), 1, 1, 1, device=real.device)
    between = torch.lerp(made, real, share).requires_grad_()
    (slope,) = torch.autograd.grad(_score(critic, between).sum(), between, create_graph=True)
    penalty = (slope.flatten(1).norm(dim=1) - 1).square()
    loss: Tensor = (_score(critic, made) - _score(critic, real) + _PENALTY * penalty).mean()
    return loss


def generator_loss(critic: nn.Module, made: Tensor, real: Tensor, settings: CtSettings) -> Tensor:
    features = vgg_features(settings.content_network, real.device)
    content = functional.mse_loss(features(_as_photograph(made)), features(_as_photograph(real)))
    adversarial, supervision = -_score(critic, made).mean(), functional.l1_loss(made, real)
    return content + settings.adversarial_weight * adversarial + settings.l1_weight * supervision


def _score(critic: nn.Module, images: Tensor) -> Tensor:
    scores: Tensor = critic(images).flatten(1).mean(1)
    return scores


def _as_photograph(images: Tensor) -> Tensor:
    """-1000 HU is black, and 1000 HU white."""
    grey = (images / 2 - _IMAGENET_MEAN) / _IMAGENET_SPREAD
    return grey.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)
