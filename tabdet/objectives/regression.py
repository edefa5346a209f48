"""Losses for real targets."""

from __future__ import annotations

from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.compiler import formula
from tabdet.exact.primitives import Values
from tabdet.objectives.base import Pointwise


@formula
def _squared_error(raw: Values, y: Values) -> Values:
    return (raw - y) * (raw - y) * 0.5


@formula
def _squared_error_derivatives(raw: Values, y: Values) -> tuple[Values, Values]:
    return raw - y, 1.0


class SquaredError(Pointwise):
    """Half the squared error."""

    loss, derivatives = _squared_error, _squared_error_derivatives

    def start(self, y: Tensor, weight: Tensor) -> Tensor:
        return sums.mean_over_rows(y.T, weight)
