"""Numbers in spreads from their mean, by the federation's statistics."""

import torch
from torch import Tensor, nn

FURTHEST = 6.0
"""In standard deviations. A value beyond it is more likely a mistake than a measurement."""
_USUAL_DISTANCE = 0.8
"""From the mean, for normal values. Inputs that are not centred would need a lower rate."""


class Scaled(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, numbers: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(numbers))
        self.register_buffer("spread", torch.ones(numbers))

    def in_spreads(self, values: Tensor, present: Tensor) -> Tensor:
        return (values - self.centre) / self.spread * present

    def set_scale(self, present: Tensor, values: Tensor, squares: Tensor) -> Tensor:
        """From means in which a missing value counted as zero. Says which numbers vary."""
        centre, mean_square = (torch.where(present > 0, x / present, 0) for x in (values, squares))
        spread = (mean_square - centre.square()).clamp(min=0).sqrt()
        varies = spread > (1e-6 * centre.abs()).clamp(min=1e-8)
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(varies, spread, centre.abs().clamp(min=1)))
        return varies


def bent(scaled: Tensor, present: Tensor) -> Tensor:
    """With it, a number has one slope below its mean and another above."""
    return (scaled.abs() - _USUAL_DISTANCE) * present


def moments(sample: dict[str, Tensor]) -> list[Tensor]:
    """What `set_scale` takes the means of."""
    values = sample["values"].double()
    return [sample["present"].double(), values, values.square()]
