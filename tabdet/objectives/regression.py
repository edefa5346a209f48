"""Losses for real targets."""

from __future__ import annotations

from torch import Tensor

from tabdet.exact.compiler import formula
from tabdet.exact.elementary import exp, log
from tabdet.exact.primitives import Values, absolute, clamp, indicator, maximum
from tabdet.objectives.base import Pointwise
from tabdet.parallel.row_sums import mean_over_rows, typical_size

Pair = tuple[Values, Values]


@formula
def _squared(raw: Values, y: Values, shape: float, size: Values) -> Values:
    return (raw - y) * (raw - y) * 0.5


@formula
def _squared_derivatives(raw: Values, y: Values, shape: float, size: Values) -> Pair:
    return raw - y, 1.0


class SquaredError(Pointwise):
    """Half the squared error."""

    loss, derivatives = _squared, _squared_derivatives

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return mean_over_rows((y if offset is None else y - offset).T, weight)


@formula
def _pinball(raw: Values, y: Values, level: float, size: Values) -> Values:
    return (raw - y) * (indicator(raw > y) - level)


@formula
def _pinball_derivatives(raw: Values, y: Values, level: float, size: Values) -> Pair:
    slope = (indicator(raw > y) - level) * size * 4.0
    return slope * indicator(raw != y), absolute(slope) / (absolute(raw - y) + size)


class Pinball(Pointwise):
    """The loss whose minimum is a quantile.

    It has no curvature, so the Hessian is that of iteratively reweighted least squares,
    |slope| / (|residual| + a typical residual), which lets splits separate outliers.
    Both derivatives carry a factor that brings Hessians near 1, where the L2 penalty expects them.
    """

    loss, derivatives = _pinball, _pinball_derivatives
    leaf_rule = "quantile"

    def __init__(self, level: float) -> None:
        self.shape = float(level)

    def slopes(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        return (indicator(raw > y) - self.shape) * indicator(raw != y) * weight

    def sizes(self, raw: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
        return super().sizes(raw, y, None) if weight is None else typical_residual(raw - y, weight)


def typical_residual(residuals: Tensor, weight: Tensor) -> Tensor:
    """(outputs,): a robust scale of the residuals."""
    return typical_size(residuals, weight, 1e-6) * 1.5


@formula
def _huber(raw: Values, y: Values, shape: float, delta: Values) -> Values:
    slope = clamp(raw - y, 0.0 - delta, delta)
    return slope * (raw - y - slope * 0.5)


@formula
def _huber_derivatives(raw: Values, y: Values, shape: float, delta: Values) -> Pair:
    return clamp(raw - y, 0.0 - delta, delta), delta / maximum(absolute(raw - y), delta)


class Huber(Pointwise):
    """Beyond delta, the Hessian is the reweighted least squares one, not 0."""

    loss, derivatives = _huber, _huber_derivatives
    leaf_rule = "reweighted"

    def __init__(self, deltas: Tensor) -> None:
        self._deltas = deltas

    def sizes(self, raw: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
        return self._deltas.to(raw.device)


@formula
def _log_of_target(y: Values) -> Values:
    return log(maximum(y, 1e-300))


@formula
def _poisson(raw: Values, y: Values, shape: float, size: Values) -> Values:
    return y * (_log_of_target(y) - raw) + (exp(raw) - y)


@formula
def _poisson_derivatives(raw: Values, y: Values, shape: float, size: Values) -> Pair:
    mean = exp(raw)
    return mean - y, mean


class Poisson(Pointwise):
    """Half the deviance, with raw scores that are logarithms; likewise the next two."""

    loss, derivatives = _poisson, _poisson_derivatives
    max_step = 2.0


@formula
def _gamma(raw: Values, y: Values, shape: float, size: Values) -> Values:
    return (raw - _log_of_target(y)) + (y * exp(0.0 - raw) - 1.0)


@formula
def _gamma_derivatives(raw: Values, y: Values, shape: float, size: Values) -> Pair:
    ratio = y * exp(0.0 - raw)
    return 1.0 - ratio, ratio


class Gamma(Pointwise):
    loss, derivatives = _gamma, _gamma_derivatives
    max_step = 2.0


@formula
def _tweedie(raw: Values, y: Values, power: float, size: Values) -> Values:
    low, high = 1.0 - power, 2.0 - power
    saturated = exp(_log_of_target(y) * high) * indicator(y > 0.0) * (1.0 / (low * high))
    return saturated - y * exp(raw * low) * (1.0 / low) + exp(raw * high) * (1.0 / high)


@formula
def _tweedie_derivatives(raw: Values, y: Values, power: float, size: Values) -> Pair:
    falling, rising = y * exp(raw * (1.0 - power)), exp(raw * (2.0 - power))
    return rising - falling, rising * (2.0 - power) - falling * (1.0 - power)


class Tweedie(Pointwise):
    loss, derivatives = _tweedie, _tweedie_derivatives
    max_step = 2.0

    def __init__(self, power: float) -> None:
        self.shape = float(power)
