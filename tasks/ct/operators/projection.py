"""Projection and its exact adjoint: batched, differentiable, on the CPU or a GPU."""

from functools import lru_cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tasks.ct.operators import cpu, gpu
from tasks.ct.operators.geometry import Geometry
from tasks.ct.operators.rays import PADDING, Rays


def project(images: Tensor, geometry: Geometry) -> Tensor:
    """From (..., size, size) to integrals over millimetres, as (..., angles, detectors)."""
    sinograms: Tensor = _Operator.apply(images, geometry, False, False)
    return sinograms


def back_project(sinograms: Tensor, geometry: Geometry, by_depth: bool = False) -> Tensor:
    """The adjoint of `project`. With `by_depth` it favours pixels near the source, as FBP needs."""
    images: Tensor = _Operator.apply(sinograms, geometry, True, by_depth)
    return images


@lru_cache(maxsize=4)
@torch.no_grad()
def operator_norm(geometry: Geometry) -> float:
    """By power iteration, from a flat image, which is already close to the largest mode."""
    image = torch.ones(geometry.size, geometry.size)
    for _ in range(3):
        image = back_project(project(image / image.norm(), geometry), geometry)
    return float(image.norm().sqrt())


class _Operator(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, values: Tensor, geometry: Geometry, adjoint: bool, by_depth: bool
    ) -> Tensor:
        context.reverse = geometry, not adjoint, by_depth
        shape = (geometry.angles, geometry.detectors) if adjoint else (geometry.size,) * 2
        if values.shape[-2:] != shape:
            raise ValueError(f"This geometry takes the shape {shape}, not {tuple(values.shape)}.")
        one, kernels = _back_project if adjoint else _project, _kernels_for(values)
        results = [one(x, geometry, by_depth, kernels) for x in values.detach().reshape(-1, *shape)]
        return torch.stack(results).view(*values.shape[:-2], *results[0].shape)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return _Operator.apply(gradients[0], *context.reverse), None, None, None


def _kernels_for(values: Tensor) -> ModuleType:
    return cpu if values.is_cpu else gpu


def _project(image: Tensor, geometry: Geometry, by_depth: bool, kernels: ModuleType) -> Tensor:
    rays = kernels.rays_for(geometry, image.device, image.dtype)
    turns = torch.stack([image.rot90(-turn) for turn in range(4)], dim=-1)
    sheets = functional.pad(torch.stack([turns, turns.transpose(0, 1)]), (0, 0, *PADDING))
    sums: Tensor = kernels.gather(sheets.contiguous(), rays, by_depth)
    return (sums * _step_lengths(rays, sums)).T.reshape(geometry.angles, geometry.detectors)


def _back_project(
    sinogram: Tensor, geometry: Geometry, by_depth: bool, kernels: ModuleType
) -> Tensor:
    rays = kernels.rays_for(geometry, sinogram.device, sinogram.dtype)
    shape = 2, geometry.size, geometry.size + sum(PADDING), 4
    sums = (sinogram.reshape(4, -1).T * _step_lengths(rays, sinogram)).contiguous()
    sheets = kernels.scatter(sums, rays, by_depth, shape)
    plain, transposed = sheets[:, :, PADDING[0] : -PADDING[1]]
    turns = plain + transposed.transpose(0, 1)
    return torch.stack([turns[..., turn].rot90(turn) for turn in range(4)]).sum(0)


def _step_lengths(rays: Rays, like: Tensor) -> Tensor:
    return torch.as_tensor(rays.length).to(like.dtype)[:, None]
