"""The methods that do not iterate."""

import torch
from torch import Tensor, nn

from tasks.ct.operators.fbp import filtered_back_projection, hann_window
from tasks.ct.operators.geometry import WATER, Geometry


class LearnedFilter(nn.Module):
    """FBP with a gain to learn for each frequency, and a fixed back-projection (Floyd 1991)."""

    def __init__(self, geometry: Geometry, cut_off: float) -> None:
        super().__init__()
        self._geometry = geometry
        self.window = nn.Parameter(hann_window(geometry, cut_off))

    def forward(self, sinograms: Tensor) -> Tensor:
        return filtered_back_projection(sinograms, self._geometry, self.window).clamp(min=0)


class FbpUnet(nn.Module):
    """FBP, and a U-Net that learns what to add to it."""

    def __init__(self, geometry: Geometry, cut_off: float, width: int) -> None:
        from monai.networks.nets.unet import UNet  # Here, since importing MONAI takes seconds.

        super().__init__()
        self._geometry, self._cut_off = geometry, cut_off
        # Normalisation would lose the Hounsfield scale.
        channels = width, 2 * width, 4 * width
        self.first = nn.Conv2d(1, width, 3, padding=1)
        self.unet = UNet(2, width, width, channels, (1, 2), num_res_units=2, norm=None)  # type: ignore[arg-type]
        self.last = nn.Conv2d(width, 1, 3, padding=1, bias=False)
        nn.init.zeros_(self.last.weight)

    def forward(self, sinograms: Tensor) -> Tensor:
        window = hann_window(self._geometry, self._cut_off, sinograms.device)
        image = filtered_back_projection(sinograms, self._geometry, window)
        correction: Tensor = self.last(self.unet(self.first(image)))
        return image + correction


class Direct(nn.Module):
    """A dense layer from every ray to every pixel, then convolutions. It is told no geometry."""

    def __init__(self, geometry: Geometry, width: int) -> None:
        super().__init__()
        rays, self._size = geometry.angles * geometry.detectors, geometry.size
        self._thickest = WATER * geometry.field_mm
        self._gain = rays**-0.5
        self.transform = nn.Linear(rays, geometry.size**2)
        self.refine = nn.Sequential(
            *(nn.Conv2d(1, width, 5, padding=2), nn.PReLU(width)),
            *(nn.Conv2d(width, width, 5, padding=2), nn.PReLU(width)),
            nn.Conv2d(width, 1, 5, padding=2),
        )

    def forward(self, sinograms: Tensor) -> Tensor:
        # Adam moves all of a pixel's weights at once, so their common part is taken out and down.
        centred = sinograms - sinograms.mean(-2, keepdim=True) * (1 - self._gain)
        image = self.transform(centred.flatten(1) / self._thickest).view(
            -1, 1, self._size, self._size
        )
        return torch.add(image, self.refine(image))
