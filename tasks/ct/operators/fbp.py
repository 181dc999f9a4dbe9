"""Filtered back-projection for a full turn (Kak and Slaney 1988, chapter 3)."""

import math
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from tasks.ct.operators.geometry import WATER, Geometry
from tasks.ct.operators.projection import back_project


def hann_window(geometry: Geometry, cut_off: float, device: torch.device | None = None) -> Tensor:
    """A gain for each frequency. It falls to zero at `cut_off` times the detectors' Nyquist."""
    frequencies = torch.linspace(0, 1, _padded_length(geometry) // 2 + 1, device=device)
    return torch.cos(math.pi / 2 * (frequencies / cut_off).clamp(max=1)).square()


def filtered_back_projection(sinograms: Tensor, geometry: Geometry, window: Tensor) -> Tensor:
    """From line integrals of attenuation to attenuation over water's."""
    # Rays further apart than half a pixel would leave a pattern, so more are interpolated.
    factor = math.ceil(2 * geometry.cell_mm / geometry.pixel_mm)
    fine = replace(geometry, detectors=factor * geometry.detectors)
    length = _padded_length(geometry)
    response = _filter(length, factor, sinograms.device) * window.to(sinograms.device)
    spectrum = torch.fft.rfft(sinograms * _cosines(geometry, sinograms), length)
    filtered = torch.fft.irfft(spectrum * response, factor * length)
    weighted = filtered[..., : fine.detectors] * _cosines(fine, sinograms)
    scale = math.pi / geometry.angles / geometry.pixel_mm**2 / WATER
    return scale * back_project(weighted, fine, by_depth=geometry.beam == "fan")


def _padded_length(geometry: Geometry) -> int:
    return 1 << (2 * geometry.detectors - 1).bit_length()


@lru_cache(maxsize=8)
def _filter(length: int, factor: int, device: torch.device) -> Tensor:
    return (_ramp(length) * _to_finer_centres(length, factor)).to(device)


def _ramp(length: int) -> Tensor:
    """From the filter's samples in space, which gets the level of water right."""
    lags = torch.fft.fftfreq(length, 1 / length)
    kernel = torch.where(lags % 2 == 1, -1 / (math.pi * lags).square(), 0.25 * (lags == 0))
    ramp: Tensor = torch.fft.rfft(kernel).real
    return ramp


def _to_finer_centres(length: int, factor: int) -> Tensor:
    """The first of the finer cells has its centre before that of the first real one."""
    return torch.exp(-1j * math.pi * torch.fft.rfftfreq(length) * (1 - 1 / factor))


def _cosines(geometry: Geometry, like: Tensor) -> Tensor:
    cells = torch.arange(geometry.detectors, device=like.device)
    offsets = (cells - (geometry.detectors - 1) / 2) * geometry.cell_mm
    return (1 + (offsets / geometry.source_mm).square()).rsqrt().to(like)
