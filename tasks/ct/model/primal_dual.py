"""Learned Primal-Dual (Adler and Öktem 2018; Vizitiu 2020, Eq. 3.4 and 3.5)."""

import torch
from torch import Tensor, nn

from tasks.ct.operators.fbp import filtered_back_projection, hann_window
from tasks.ct.operators.geometry import WATER, Geometry
from tasks.ct.operators.projection import back_project, operator_norm, project

CHANNELS = 5


class PrimalDual(nn.Module):
    def __init__(
        self, geometry: Geometry, iterations: int, width: int, start_cut_off: float | None
    ) -> None:
        """Starts from FBP with that cut-off, or with None from zero."""
        super().__init__()
        self._geometry, self._start_cut_off = geometry, start_cut_off
        self.duals = nn.ModuleList(_block(CHANNELS + 2, width) for _ in range(iterations))
        self.primals = nn.ModuleList(_block(CHANNELS + 1, width) for _ in range(iterations))
        if start_cut_off:
            # Untrained, it then gives FBP.
            for block in self.primals:
                nn.init.zeros_(block.get_parameter("4.weight"))

    def forward(self, sinograms: Tensor) -> Tensor:
        geometry, norm = self._geometry, operator_norm(self._geometry)
        measured = sinograms / (WATER * norm)
        dual = torch.zeros_like(measured).expand(-1, CHANNELS, -1, -1)
        primal = self._start(sinograms).expand(-1, CHANNELS, -1, -1)
        for update_dual, update_primal in zip(self.duals, self.primals, strict=True):
            projected = project(primal[:, 1:2], geometry) / norm
            dual = dual + update_dual(_stacked(dual, projected, measured))
            spread = back_project(dual[:, :1], geometry) / norm
            primal = primal + update_primal(_stacked(primal, spread))
        return primal[:, :1]

    def _start(self, sinograms: Tensor) -> Tensor:
        geometry = self._geometry
        if self._start_cut_off is None:
            return sinograms.new_zeros((len(sinograms), 1, geometry.size, geometry.size))
        return filtered_back_projection(
            sinograms, geometry, hann_window(geometry, self._start_cut_off, sinograms.device)
        )


def _block(inputs: int, width: int) -> nn.Sequential:
    block = nn.Sequential(
        *(nn.Conv2d(inputs, width, 3, padding=1), nn.PReLU(width)),
        *(nn.Conv2d(width, width, 3, padding=1), nn.PReLU(width)),
        nn.Conv2d(width, CHANNELS, 3, padding=1),
    )
    for index in (0, 2, 4):
        nn.init.xavier_uniform_(block.get_parameter(f"{index}.weight"))
        nn.init.zeros_(block.get_parameter(f"{index}.bias"))
    return block


def _stacked(*parts: Tensor) -> Tensor:
    return torch.cat(parts, dim=1).contiguous(memory_format=torch.channels_last)
