"""What SGD trains: logistic regression, or one hidden layer."""

import torch
from torch import Tensor, nn

from tasks.tabular.scaling import FURTHEST, Scaled, bent


class RiskModel(Scaled):
    def __init__(self, numbers: int, flags: int, hidden_units: int, bends: bool) -> None:
        super().__init__(numbers)
        self._bends = bends
        features = (2 + bends) * numbers + flags
        hidden = [nn.Linear(features, hidden_units), nn.ReLU()] if hidden_units else []
        last = nn.Linear(hidden_units or features, 1)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.layers = nn.Sequential(*hidden, last)

    def forward(self, values: Tensor, present: Tensor, flags: Tensor) -> Tensor:
        """A missing value counts as the mean, and has a weight of its own for being missing."""
        # One wild value must not throw the training.
        scaled = self.in_spreads(values, present).clamp(-FURTHEST, FURTHEST)
        bends = [bent(scaled, present)] if self._bends else []
        logits: Tensor = self.layers(torch.cat([scaled, 1 - present, flags, *bends], dim=1))
        return logits

    @torch.no_grad()
    def set_rate(self, rate: Tensor) -> None:
        """A rare outcome flattens the loss, so training would be slow, and its decay too strong."""
        rate = rate.clamp(1e-4, 1 - 1e-4)
        self.get_parameter(f"layers.{len(self.layers) - 1}.bias").fill_(rate.logit())
        self.get_buffer("loss_weight").fill_((0.15 / (rate * (1 - rate))).clamp(1, 10))
