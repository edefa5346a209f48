"""Quantiles of small counts, whose shape changes too much with their mean for pooled residuals.

A count of mean m has the variance m + dispersion * m**2: it is a Poisson's at a dispersion of 0,
a negative binomial's above, and a binomial's below. One recursion gives all three.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.elementary import exp, log, sqrt
from tabdet.exact.loops import scan

_LARGEST_MEAN = 20.0
_RATIOS = 0.5, 12.0  # of variance to mean, between which the recursion suits
_MOST_TERMS, _ROWS_PER_CHUNK = 320, 2**14


def are_counts(y: Tensor) -> bool:
    return bool(((y == y.round()) | y.isnan()).all())


def learn(y: Tensor, means: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Fit on held-out `y` and `means` (rows, targets). Returns the dispersion, and whether events
    are so rare that the residuals say nothing about large means. Both are (targets,)."""
    is_rare = 4 * (means < 1).sum(0) > 3 * len(means)
    weight = weight[:, None] * (is_rare | (means <= _LARGEST_MEAN))
    excess = sums.total(((y - means) * (y - means) - y) * weight, 0)
    squares = means * means * weight
    # The estimate is noisy for rare events, so it becomes 0 (Poisson) within 3 standard errors.
    noise = sums.total(squares * weight, 0) * 18.0
    trust = (1.0 - noise / (excess * excess + 1e-300)).clamp(min=0.0)
    return excess * trust / (sums.total(squares, 0) + 1e-300) + 0.0, is_rare


def with_counts(
    quantiles: Tensor, means: Tensor, dispersion: Tensor, is_rare: Tensor, levels: Tensor
) -> Tensor:
    """Replace `quantiles` (rows, targets, n) by those of a count distribution, where one fits.
    `levels` has the same shape."""
    ratios = means * dispersion + 1.0
    ratios = torch.where(is_rare, ratios.clamp(min=_RATIOS[0]), ratios)
    suits = (means <= _LARGEST_MEAN) & (ratios >= _RATIOS[0]) & (ratios <= _RATIOS[1])
    parts = (each[suits].split(_ROWS_PER_CHUNK) for each in (means, ratios, levels))
    result, is_large = quantiles.clone(), is_rare & ~suits
    result[suits] = torch.cat(list(map(_quantiles, *parts)))
    result[is_large] = _gamma_quantiles(*(each[is_large] for each in (means, ratios, levels)))
    return result


def _gamma_quantiles(means: Tensor, ratios: Tensor, levels: Tensor) -> Tensor:
    """The Wilson-Hilferty approximation, with Tukey's lambda formula for the normal quantile."""
    normal = (exp(log(levels + 1e-300) * 0.14) - exp(log(1.0 - levels) * 0.14)) * 4.91
    variance = (ratios / (means * 9.0))[:, None]
    root = (1.0 - variance + normal * sqrt(variance)).clamp(min=0.0)
    return (means[:, None] * root * root * root).round()


def _quantiles(means: Tensor, ratios: Tensor, levels: Tensor) -> Tensor:
    def add_term(count: float, term: Tensor, total: Tensor) -> tuple[Tensor, Tensor, Any]:
        term = term * (means + (ratios - 1.0) * count).clamp(min=0.0) / (ratios * (count + 1.0))
        larger = total + term
        # Once a term changes no bit, no later one would.
        return (larger != total).any(), larger, (term, larger)

    first = torch.ones_like(means)
    later, (_, total) = scan(add_term, (first, first), _MOST_TERMS)
    totals = torch.cat([first[:, None], later.T], 1)
    return torch.searchsorted(totals, (levels * total[:, None]).contiguous()).double()
