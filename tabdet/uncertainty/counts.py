"""Quantiles of small counts, whose shape changes too much with their mean for pooled residuals.

A count of mean m has the variance m + dispersion * m**2: it is a Poisson's at a dispersion of 0,
a negative binomial's above, and a binomial's below. One recursion gives all three.
"""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.exact import sums

_LARGEST_MEAN = 20.0
_RATIOS = 0.5, 12.0  # of variance to mean, between which the recursion suits
_MOST_TERMS, _ROWS_PER_CHUNK = 320, 2**14


def are_counts(y: Tensor) -> bool:
    return bool((y == y.round()).all())


def learn_dispersion(y: Tensor, means: Tensor, weight: Tensor) -> Tensor:
    """(targets,), by the moments of rows (rows, targets) that the model did not train on."""
    is_small, weight = means <= _LARGEST_MEAN, weight[:, None]
    excess = torch.where(is_small, (y - means) * (y - means) - y, 0.0) * weight
    squares = torch.where(is_small, means * means, 0.0) * weight
    return sums.total(excess, 0) / (sums.total(squares, 0) + 1e-300)


def with_small_counts(
    quantiles: Tensor, means: Tensor, dispersion: Tensor, levels: Tensor
) -> Tensor:
    """Replace those `quantiles` (rows, targets, n) whose mean is small. `levels` are like them."""
    ratios = means * dispersion + 1.0
    suits = (means <= _LARGEST_MEAN) & (ratios >= _RATIOS[0]) & (ratios <= _RATIOS[1])
    parts = (each[suits].split(_ROWS_PER_CHUNK) for each in (means, ratios, levels))
    result = quantiles.clone()
    result[suits] = torch.cat(list(map(_quantiles, *parts)))
    return result


def _quantiles(means: Tensor, ratios: Tensor, levels: Tensor) -> Tensor:
    term = torch.ones_like(means)
    totals = [term]
    for count in range(_MOST_TERMS):
        term = term * (means + (ratios - 1.0) * count).clamp(min=0.0) / (ratios * (count + 1))
        totals.append(totals[-1] + term)
        if torch.equal(totals[-1], totals[-2]):  # No later term would change a bit either.
            break
    wanted = levels * totals[-1][:, None]
    return torch.searchsorted(torch.stack(totals, 1), wanted.contiguous()).double()
