"""Logistic regression, or one hidden layer, on values scaled by the federation's statistics."""

import torch
from torch import Tensor, nn

FURTHEST = 6.0
"""In standard deviations. One wild value must not decide a risk, or throw the training."""
_USUAL_DISTANCE = 0.8
"""From the mean, for normal values. Inputs that are not centred would need a lower rate."""


class RiskModel(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, numbers: int, flags: int, hidden_units: int, bends: bool) -> None:
        super().__init__()
        self._bends = bends
        self.register_buffer("centre", torch.zeros(numbers))
        self.register_buffer("spread", torch.ones(numbers))
        features = (2 + bends) * numbers + flags
        hidden = [nn.Linear(features, hidden_units), nn.ReLU()] if hidden_units else []
        last = nn.Linear(hidden_units or features, 1)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.layers = nn.Sequential(*hidden, last)

    def forward(self, values: Tensor, present: Tensor, flags: Tensor) -> Tensor:
        """A missing value counts as the mean, and has a weight of its own for being missing."""
        scaled = self.in_spreads(values, present).clamp(-FURTHEST, FURTHEST)
        bends = [(scaled.abs() - _USUAL_DISTANCE) * present] if self._bends else []
        logits: Tensor = self.layers(torch.cat([scaled, 1 - present, flags, *bends], dim=1))
        return logits

    def in_spreads(self, values: Tensor, present: Tensor) -> Tensor:
        return (values - self.centre) / self.spread * present

    def set_scale(self, present: Tensor, values: Tensor, squares: Tensor) -> None:
        """From means over all samples, in which a missing value counted as zero."""
        centre, mean_square = (torch.where(present > 0, x / present, 0) for x in (values, squares))
        spread = (mean_square - centre.square()).clamp(min=0).sqrt()
        varies = spread > (1e-6 * centre.abs()).clamp(min=1e-8)
        self.centre.copy_(centre)
        self.spread.copy_(torch.where(varies, spread, centre.abs().clamp(min=1)))

    @torch.no_grad()
    def set_rate(self, rate: Tensor) -> None:
        """A rare outcome flattens the loss, so training would be slow, and its decay too strong."""
        rate = rate.clamp(1e-4, 1 - 1e-4)
        self.get_parameter(f"layers.{len(self.layers) - 1}.bias").fill_(rate.logit())
        self.get_buffer("loss_weight").fill_((0.15 / (rate * (1 - rate))).clamp(1, 10))
