"""Newton's method on sums: each site gives its derivatives, and all take the same step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from tasks.base import Tensors
from tasks.tabular.linear import LinearModel

SETTLED = 0.01
"""A step of a tenth of a standard error, squared."""

_MAGNIFIED = 2.0**16
"""Means of derivatives are sealed in fixed point, and a rare term's would lose its digits."""
_EVENTS_A_TERM = 20
_RIDGES = torch.logspace(-2, 5, 351, dtype=torch.float64)
_LONGEST_STEP = 2.0
_NOTHING = 1e-10
_ROWS_AT_A_TIME = 4096


class Derivatives(NamedTuple):
    """Of the negative log-likelihood, summed over rows."""

    loss: Tensor
    gradient: Tensor
    information: Tensor


@dataclass(frozen=True)
class Family:
    derivatives: Callable[[Tensor, Tensor, Tensors], Derivatives]
    """From the terms, the linear predictor and the outcomes."""
    events: Callable[[float], float]
    """The share of rows that limits how many terms can be fitted, from the outcome's rate."""
    is_separable: bool = True
    """Whether the derivatives of some rows add to those of others."""
    has_dispersion: bool = False


def _logistic(terms: Tensor, logits: Tensor, rows: Tensors) -> Derivatives:
    target, risks = rows["target"][:, 0].double(), logits.sigmoid()
    loss = (torch.logaddexp(logits, logits.new_zeros(())) - target * logits).sum()
    return Derivatives(loss, (risks - target) @ terms, terms.T * (risks * (1 - risks)) @ terms)


def _least_squares(terms: Tensor, predicted: Tensor, rows: Tensors) -> Derivatives:
    errors = predicted - rows["scaled"]
    return Derivatives(errors @ errors / 2, errors @ terms, terms.T @ terms)


LOGISTIC = Family(_logistic, lambda rate: min(rate, 1 - rate))
LEAST_SQUARES = Family(_least_squares, lambda _: 1, has_dispersion=True)


@torch.no_grad()
def differentiate(model: LinearModel, family: Family, rows: Tensors) -> Tensor:
    """Leave the means over all of a site's rows in the model, and give the loss."""
    count = len(rows["flags"])
    step, sums = _ROWS_AT_A_TIME if family.is_separable else count, None
    for start in range(0, count, step):
        some = {name: array[start : start + step] for name, array in rows.items()}
        if family.has_dispersion:
            some["scaled"] = (some["number"][:, 0] - model.outcome[0:1]) / model.outcome[1]
        terms = model.terms(some["values"], some["present"], some["flags"])
        found = family.derivatives(terms, terms @ model.coefficients, some)
        sums = Derivatives(*map(torch.add, sums, found)) if sums else found
    for buffer, value in zip(_buffers(model), sums or (), strict=True):
        buffer.copy_(value * (_MAGNIFIED / count))
    return model.loss[0] / _MAGNIFIED


@torch.no_grad()
def step(
    model: LinearModel, family: Family, samples: int, ridge: float | None, is_first: bool
) -> Tensors:
    """From a model that holds the federation's mean derivatives, what a step changes in it."""
    sums, here = _sums(model, samples), model.coefficients.detach()
    moved = here - model.previous

    def penalised(loss: Tensor, coefficients: Tensor) -> Tensor:
        return loss + model.ridge / 2 * coefficients[1:].square().sum()

    # Losses over different rows cannot be compared.
    if not is_first and samples == round(model.samples.item()) and model.last_step > SETTLED:
        has_risen = penalised(sums.loss, here) > penalised(model.previous_loss, model.previous)
        if has_risen and moved.abs().max() > 1e-3:
            return {"coefficients": model.previous + moved / 4}
    if ridge is None:
        rank = len(_eigen(sums.information, samples)[0])
        is_ample = samples * family.events(model.rate.item()) >= _EVENTS_A_TERM * rank
        ridge = 0 if is_ample else _most_likely_ridge(sums, here, family, samples)
    penalty = _penalty(ridge, len(here))
    gradient = sums.gradient + penalty * here
    change = _inverse(sums.information + penalty.diag(), samples) @ gradient
    longest = 0 if family.has_dispersion else change.abs().max().item()
    return {
        "coefficients": here - change * _LONGEST_STEP / max(longest, _LONGEST_STEP),
        "previous": here,
        "previous_loss": sums.loss,
        "last_step": (change @ gradient)[None],
        "ridge": here.new_full([1], ridge),
        "samples": here.new_full([1], samples),
    }


def covariance(model: LinearModel, family: Family, contrasts: Tensor) -> tuple[Tensor, float]:
    """The variance of each contrast, and the residual's degrees of freedom.

    It is NaN for one that the data cannot tell from others.
    """
    samples = round(model.samples.item())
    sums = _sums(model, samples)
    curvature = sums.information + _penalty(model.ridge.item(), len(sums.gradient)).diag()
    inverse = _inverse(curvature, samples)
    freedom = max(samples - (inverse * sums.information).sum().item(), 1)
    variances = (contrasts @ inverse * contrasts).sum(1)
    variances *= 2 * sums.loss / freedom if family.has_dispersion else 1
    unexplained = (contrasts - contrasts @ inverse @ curvature).norm(dim=1)
    return variances.where(unexplained < 1e-4 * contrasts.norm(dim=1), torch.nan), freedom


def _buffers(model: LinearModel) -> Derivatives:
    return Derivatives(model.loss, model.gradient, model.information)


def _sums(model: LinearModel, samples: int) -> Derivatives:
    return Derivatives(*(mean * (samples / _MAGNIFIED) for mean in _buffers(model)))


def _penalty(ridge: float, size: int) -> Tensor:
    """The intercept has none."""
    return ridge * (torch.arange(size) > 0).double()


def _eigen(curvature: Tensor, samples: int) -> tuple[Tensor, Tensor]:
    """Without the directions that the data says nothing about, whatever the terms' scales."""
    diagonal = curvature.diagonal()
    scale = torch.where(diagonal > 1e-3 * _NOTHING * samples, diagonal.rsqrt(), 0)
    values, vectors = torch.linalg.eigh(curvature * scale * scale[:, None])
    is_told = values > _NOTHING * len(values)
    return values[is_told], vectors[:, is_told] * scale[:, None]


def _inverse(curvature: Tensor, samples: int) -> Tensor:
    values, vectors = _eigen(curvature, samples)
    return vectors / values @ vectors.T


def _most_likely_ridge(sums: Derivatives, here: Tensor, family: Family, samples: int) -> float:
    """By the marginal likelihood of the training rows, in Laplace's approximation (MacKay 1992)."""
    curvature, pull = sums.information, sums.information @ here - sums.gradient
    squares = 2 * sums.loss + here @ (pull - sums.gradient)
    if curvature[0, 0] > _NOTHING * samples:
        share = curvature[0] / curvature[0, 0]
        squares = squares - pull[0] ** 2 / curvature[0, 0]
        curvature, pull = curvature - share.outer(curvature[0]), pull - share * pull[0]
    values, vectors = torch.linalg.eigh(curvature[1:, 1:])
    values, ridges = values.clamp(min=0), _RIDGES[:, None]
    gain = ((pull[1:] @ vectors).square() / (values + ridges)).sum(1)
    fit = -samples * (squares - gain).clamp(min=_NOTHING).log() if family.has_dispersion else gain
    return _RIDGES[(fit - (values / ridges).log1p().sum(1)).argmax()].item()
