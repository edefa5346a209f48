"""Losses for real targets."""

from __future__ import annotations

from torch import Tensor

from tabdet.exact.compiler import formula
from tabdet.exact.elementary import exp, log
from tabdet.exact.primitives import Values, absolute, clamp, indicator, maximum
from tabdet.exact.transfers import sent
from tabdet.objectives import gaps
from tabdet.objectives.base import Derivatives, Pointwise, where_known
from tabdet.parallel.row_sums import mean_over_rows, typical_size


class SquaredError(Pointwise):
    """Half the squared error."""

    @staticmethod
    def loss(raw: Values, y: Values, shape: float, size: Values) -> Values:
        return (raw - y) * (raw - y) * 0.5

    @staticmethod
    def derivatives(raw: Values, y: Values, shape: float, size: Values) -> Derivatives:
        return raw - y, 1.0

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        return gaps.by_target(mean_over_rows, (y if offset is None else y - offset).T, weight)


class Pinball(Pointwise):
    """The loss whose minimum is a quantile.

    It has no curvature, so the Hessian is that of iteratively reweighted least squares,
    |slope| / (|residual| + a typical residual), which lets splits separate outliers.
    Both derivatives carry a factor that brings Hessians near 1, where the L2 penalty expects them.
    """

    leaf_rule = "quantile"

    def __init__(self, level: float) -> None:
        self.shape = float(level)

    @staticmethod
    def loss(raw: Values, y: Values, level: float, size: Values) -> Values:
        return (raw - y) * (indicator(raw > y) - level)

    @staticmethod
    def derivatives(raw: Values, y: Values, level: float, size: Values) -> Derivatives:
        slope = (indicator(raw > y) - level) * size * 4.0
        return slope * indicator(raw != y), absolute(slope) / (absolute(raw - y) + size)

    def slopes(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        return where_known(y, (indicator(raw > y) - self.shape) * indicator(raw != y) * weight)

    def sizes(self, raw: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
        if weight is None:
            return super().sizes(raw, y, None)
        return typical_residual((raw - y).flatten(0, -2), weight).view(raw.shape[:-1])


def typical_residual(residuals: Tensor, weight: Tensor) -> Tensor:
    """(outputs,): a robust scale of the residuals."""
    return typical_size(residuals, weight, 1e-6) * 1.5


class Huber(Pointwise):
    """Beyond delta, the Hessian is the reweighted least squares one, not 0."""

    leaf_rule = "reweighted"

    def __init__(self, deltas: Tensor) -> None:
        self._deltas = deltas

    @staticmethod
    def loss(raw: Values, y: Values, shape: float, delta: Values) -> Values:
        slope = clamp(raw - y, 0.0 - delta, delta)
        return slope * (raw - y - slope * 0.5)

    @staticmethod
    def derivatives(raw: Values, y: Values, shape: float, delta: Values) -> Derivatives:
        return clamp(raw - y, 0.0 - delta, delta), delta / maximum(absolute(raw - y), delta)

    def sizes(self, raw: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
        return sent(self._deltas, raw.device)


@formula
def _log_of_target(y: Values) -> Values:
    return log(maximum(y, 1e-300))


class Poisson(Pointwise):
    """Half the deviance, with raw scores that are logarithms; likewise the next two."""

    max_step = 2.0

    @staticmethod
    def loss(raw: Values, y: Values, shape: float, size: Values) -> Values:
        return y * (_log_of_target(y) - raw) + (exp(raw) - y)

    @staticmethod
    def derivatives(raw: Values, y: Values, shape: float, size: Values) -> Derivatives:
        mean = exp(raw)
        return mean - y, mean


class Gamma(Pointwise):
    max_step = 2.0

    @staticmethod
    def loss(raw: Values, y: Values, shape: float, size: Values) -> Values:
        return (raw - _log_of_target(y)) + (y * exp(0.0 - raw) - 1.0)

    @staticmethod
    def derivatives(raw: Values, y: Values, shape: float, size: Values) -> Derivatives:
        ratio = y * exp(0.0 - raw)
        return 1.0 - ratio, ratio


class Tweedie(Pointwise):
    max_step = 2.0

    def __init__(self, power: float) -> None:
        self.shape = float(power)

    @staticmethod
    def loss(raw: Values, y: Values, power: float, size: Values) -> Values:
        low, high = 1.0 - power, 2.0 - power
        saturated = exp(_log_of_target(y) * high) * indicator(y > 0.0) * (1.0 / (low * high))
        return saturated - y * exp(raw * low) * (1.0 / low) + exp(raw * high) * (1.0 / high)

    @staticmethod
    def derivatives(raw: Values, y: Values, power: float, size: Values) -> Derivatives:
        falling, rising = y * exp(raw * (1.0 - power)), exp(raw * (2.0 - power))
        return rising - falling, rising * (2.0 - power) - falling * (1.0 - power)
