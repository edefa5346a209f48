"""PGBM's distributions, with each row's mean and standard deviation."""

from __future__ import annotations

from typing import Any

import torch
from scipy import stats
from torch import Tensor

from tabdet.learning import distributions

FAMILIES = {name.replace("_", ""): name for name in distributions.NAMES}
_POSITIVE = "lognormal", "gamma", "weibull", "poisson", "negativebinomial"
_LEAST_MEAN = 1e-9  # PGBM's, for the positive families
_WITHOUT_ICDF = {
    "studentt": lambda own: (stats.t, own.df, own.loc, own.scale),
    "gamma": lambda own: (stats.gamma, own.concentration, own.rate * 0, 1 / own.rate),
    "poisson": lambda own: (stats.poisson, own.rate),
    "negativebinomial": lambda own: (stats.nbinom, own.total_count, (-own.logits).sigmoid()),
}


def quantiles(name: str, mean: Tensor, std: Tensor, levels: Tensor) -> Tensor:
    """(n, rows), for `levels` of shape (n, 1 or rows)."""
    mean = mean.clamp(min=_LEAST_MEAN) if name in _POSITIVE else mean
    family, levels = distributions.match(FAMILIES[name], mean, std), levels.clamp(min=2**-53)
    if name not in _WITHOUT_ICDF:
        return family.icdf(levels)
    kind, *parameters = _WITHOUT_ICDF[name](family)
    return torch.from_numpy(kind.ppf(levels.numpy(), *(each.numpy() for each in parameters)))


def crps_ensemble(draws: Any, y: Any) -> Tensor:
    """(rows,): the score of the empirical distribution of `draws` (n, rows)."""
    if draws.ndim != 2 or draws.shape[1:] != y.shape:
        raise ValueError(
            f"yhat_dist must have shape (n_forecasts, {len(y)}), not {tuple(draws.shape)}."
        )
    # It is twice the mean pinball loss of the sorted draws, each at the middle of its step.
    misses = y - draws.sort(0).values
    return 2 * (misses * (even_levels(len(draws)) - (misses < 0).double())).mean(0)


def even_levels(n_levels: int) -> Tensor:
    """(n, 1)."""
    return (torch.arange(n_levels, dtype=torch.float64)[:, None] + 0.5) / n_levels
