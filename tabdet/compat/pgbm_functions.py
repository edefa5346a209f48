"""PGBM's objectives and metrics, which take (yhat, y, sample_weight), as tabdet's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_ROWS_TO_COMPARE = 2000
_ADVICE = "For a loss that ties rows together, give tabdet.BoostRegressor a loss that takes groups."


@dataclass(frozen=True)
class Loss:
    """tabdet weighs rows itself, so the objective is given weights of 1, or else None."""

    objective: Any
    is_scalar: bool  # whether it returns a loss, and not its derivatives
    has_weights: bool

    def __call__(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """PGBM knows no loss of a row. With the squared error, training starts from the mean."""
        raw, weight = raw.detach(), torch.ones_like(y) if self.has_weights else None
        return (raw - y) * (raw - y), *self.derivatives(raw, y, weight)

    def derivatives(self, raw: Tensor, y: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
        raw = raw.clone().requires_grad_(self.is_scalar)
        with torch.enable_grad():
            result = self.objective(raw, y.clone(), weight)
            if self.is_scalar and isinstance(result, Tensor) and result.requires_grad:
                gradient = _slope(result, raw)
                result = gradient, _slope(gradient, raw)
            elif self.is_scalar or not isinstance(result, tuple | list) or len(result) != 2:
                raise ValueError(
                    'objective must return (gradient, hessian), or with derivatives="approx" a '
                    "loss that torch can differentiate."
                )
        gradient, hessian = (torch.as_tensor(each).detach().to(raw) for each in result)
        return gradient.expand_as(raw), hessian.expand_as(raw)

    def uses_weights(self, y: Tensor, weight: Tensor | None) -> bool:
        """PGBM calls an objective with all rows in order, and tabdet with some in any order. So
        this refuses one that would notice, or whose weights are not a factor on each row."""
        y, weight = y[:_ROWS_TO_COMPARE], None if weight is None else weight[:_ROWS_TO_COMPARE]
        raw, part = (y.roll(1) + y.roll(2)) * 0.5, torch.arange(len(y) - 1, len(y) // 3, -1)
        try:
            whole, some = self(raw, y)[1], self(raw[part], y[part])[1]
        except (RuntimeError, IndexError) as error:
            raise ValueError(f"objective must work on any subset of rows: {error}") from error
        if not _are_proportional(whole[part], some):
            raise ValueError(f"A row's gradient from objective depends on other rows. {_ADVICE}")
        if weight is None:
            return False
        weighted = self.derivatives(raw, y, weight.clone())[0]
        if _are_proportional(weighted, whole * weight):
            return True
        if _are_proportional(weighted, whole):
            return False
        raise ValueError(f"objective must multiply by sample_weight, or ignore it. {_ADVICE}")


@dataclass(frozen=True)
class Score:
    metric: Any
    has_weights: bool
    higher_is_better = False  # as in PGBM

    def __call__(self, y: Tensor, prediction: Tensor, weight: Tensor) -> Any:
        return self.metric(prediction, y, weight if self.has_weights else None)


def rmse(yhat: Any, y: Any, sample_weight: Any = None) -> Any:
    """Compute the root mean squared error, as PGBM does.

    Parameters
    ----------
    yhat, y : Tensor of shape (n_rows,)
        The predictions and the true targets.
    sample_weight : Tensor of shape (n_rows,), default=None
        A factor on each error, before that is squared.

    Returns
    -------
    Tensor
        The error.
    """
    errors = yhat - y if sample_weight is None else (yhat - y) * sample_weight
    return (errors**2).mean() ** 0.5


def _slope(values: Tensor, raw: Tensor) -> Tensor:
    if not values.requires_grad:
        return torch.zeros_like(raw)
    return torch.autograd.grad(values.sum(), raw, create_graph=True, materialize_grads=True)[0]


def _are_proportional(first: Tensor, second: Tensor) -> bool:
    """A factor that all rows share, as that of a mean, changes no Newton step."""
    is_finite = first.isfinite() & second.isfinite()
    first, second = (own[is_finite] / (own[is_finite].norm() + 1e-300) for own in (first, second))
    return bool((first - second).norm() < 1e-4)
