"""Cox's partial likelihood for one stratum, with Breslow's rule for ties."""

import torch
from torch import Tensor

from tasks.base import Tensors
from tasks.tabular.newton import Derivatives, Family

_LOWEST_EXPONENT = -300


def _derivatives(terms: Tensor, scores: Tensor, rows: Tensors) -> Derivatives:
    # Latest first, so that a running sum is over those still at risk.
    times, order = rows["number"][:, 0].sort(descending=True, stable=True)
    terms, events = terms[order], rows["target"][order, 0].double()
    scores = (scores[order] - scores.max()).clamp(min=_LOWEST_EXPONENT)
    rising, hazards = -times.contiguous(), scores.exp()
    first, after = (torch.searchsorted(rising, rising, right=right) for right in (False, True))
    at_risk = hazards.cumsum(0)[after - 1]
    means = (terms * hazards[:, None]).cumsum_(0)[after - 1].div_(at_risk[:, None])
    expected = hazards * (events / at_risk).flip(0).cumsum(0).flip(0)[first]
    return Derivatives(
        loss=events @ (at_risk.log() - scores),
        gradient=(expected - events) @ terms,
        information=terms.T * expected @ terms - means.T * events @ means,
    )


COX = Family(_derivatives, events=lambda rate: rate, is_separable=False)
