"""Distributions with a given mean and standard deviation. They use stock torch operations."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch import distributions as D

_EULER = 0.5772156649015329
_STUDENT_DEGREES = 3.0


class _Logistic(D.TransformedDistribution):
    def __init__(self, mean: Tensor, std: Tensor) -> None:
        self._moments = mean, std
        self._scale = std * (math.sqrt(3) / math.pi)
        uniform = D.Uniform(torch.zeros_like(mean), torch.ones_like(mean), validate_args=False)
        super().__init__(uniform, [D.SigmoidTransform().inv, D.AffineTransform(mean, self._scale)])

    @property
    def mean(self) -> Tensor:
        return self._moments[0]

    @property
    def variance(self) -> Tensor:
        return self._moments[1].square()

    def log_prob(self, value: Tensor) -> Tensor:
        z = ((value - self.mean) / self._scale).abs()  # The transforms overflow in the tails.
        return -z - 2 * torch.nn.functional.softplus(-z) - self._scale.log()


def _log_normal(mean: Tensor, std: Tensor) -> D.Distribution:
    variance = (std / mean).square().log1p()
    return D.LogNormal(mean.log() - variance / 2, variance.sqrt())


def _gumbel(mean: Tensor, std: Tensor) -> D.Distribution:
    scale = std * (math.sqrt(6) / math.pi)
    return D.Gumbel(mean - _EULER * scale, scale)


def _weibull(mean: Tensor, std: Tensor) -> D.Distribution:
    """The relative variance rises with 1 / shape, whose logarithm is found by bisection."""
    wanted = (std / mean).square().log1p()
    low, high = torch.full_like(mean, -15.0), torch.full_like(mean, 5.0)
    for _ in range(60):
        middle = (low + high) / 2
        too_wide = (1 + 2 * middle.exp()).lgamma() - 2 * (1 + middle.exp()).lgamma() > wanted
        low, high = torch.where(too_wide, low, middle), torch.where(too_wide, middle, high)
    return D.Weibull(mean / (1 + low.exp()).lgamma().exp(), (-low).exp())


def _negative_binomial(mean: Tensor, std: Tensor) -> D.Distribution:
    excess = (std.square() - mean).maximum(mean * 1e-6)  # It cannot be narrower than a Poisson.
    return D.NegativeBinomial(mean.square() / excess, logits=(excess / mean).log())


_Maker = Callable[[Tensor, Tensor], D.Distribution]
_UNBOUNDED: dict[str, _Maker] = {
    "normal": D.Normal,
    "student_t": lambda mean, std: D.StudentT(
        _STUDENT_DEGREES, mean, std * math.sqrt(1 - 2 / _STUDENT_DEGREES)
    ),
    "laplace": lambda mean, std: D.Laplace(mean, std / math.sqrt(2)),
    "logistic": _Logistic,
    "gumbel": _gumbel,
}
_POSITIVE: dict[str, _Maker] = {
    "log_normal": _log_normal,
    "gamma": lambda mean, std: D.Gamma((mean / std).square(), mean / std / std),
    "weibull": _weibull,
    "poisson": lambda mean, std: D.Poisson(mean),
    "negative_binomial": _negative_binomial,
}
NAMES = [*_UNBOUNDED, *_POSITIVE]


def match(family: str, mean: Tensor, std: Tensor) -> D.Distribution:
    if family not in NAMES:
        raise ValueError(f"family must be one of {', '.join(NAMES)}, not {family!r}.")
    if family in _POSITIVE and (mean <= 0).any():
        raise ValueError(
            f"family={family!r} needs positive predictions, but one is {mean.min().item():.4g}. "
            'With loss="poisson", "gamma" or "tweedie" they all are.'
        )
    # A constant target has no spread, which no family can express.
    return (_UNBOUNDED | _POSITIVE)[family](mean, std.maximum(mean.abs() * 1e-15 + 1e-300))


def log_likelihoods(family: str, mean: Tensor, std: Tensor, y: Tensor) -> Tensor:
    """-inf throughout if the family cannot produce these predictions or targets."""
    if family in _POSITIVE and (mean <= 0).any():
        return torch.full_like(y, -math.inf)
    distribution = match(family, mean, std)
    if not distribution.support.check(y).all():  # type: ignore[union-attr]
        return torch.full_like(y, -math.inf)
    values = distribution.log_prob(y)
    return values.where(values < math.inf, -math.inf)  # a gamma's pole at 0
