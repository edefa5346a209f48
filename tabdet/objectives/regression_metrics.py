"""Exact scores of real targets. y and `predicted` are (targets, rows), and `weight` is (rows,)."""

from __future__ import annotations

from math import fsum

import torch
from torch import Tensor

from tabdet.exact.elementary import log
from tabdet.exact.primitives import maximum
from tabdet.objectives.regression import Gamma, Pinball, Poisson, Tweedie
from tabdet.objectives.scale import root_mean_square
from tabdet.parallel import workers
from tabdet.parallel.row_sums import mean_over_rows

_STAND_IN = 1e-6  # of the mean target: what a deviance takes a prediction of 0 or less for


def mean(values: Tensor, weight: Tensor) -> float:
    return fsum(mean_over_rows(values.T, weight).tolist()) / len(values)


def rmse(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return fsum(_root_mean_squares(y, predicted, weight)) / len(y)


def mse(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return fsum(root * root for root in _root_mean_squares(y, predicted, weight)) / len(y)


def rmsle(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    _check_sign("'rmsle'", y, allows_zero=True)
    return rmse(log(y + 1.0), log(maximum(predicted, 0.0) + 1.0), weight)


def mae(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return mean((predicted - y).abs(), weight)


def pinball(y: Tensor, predicted: Tensor, weight: Tensor, quantile: float) -> float:
    return mean(Pinball.loss(predicted, y, float(quantile), 0.0), weight)


def deviance(y: Tensor, predicted: Tensor, weight: Tensor, power: float) -> float:
    """Without a log link a model may predict 0 or less, which must cost much but not end a fit."""
    kind = Poisson if power == 1 else Gamma if power == 2 else Tweedie
    _check_sign(f"The {kind.__name__} deviance", y, allows_zero=kind is not Gamma)
    stand_in = maximum(mean_over_rows(y.T, weight) * _STAND_IN, 1e-300)[:, None]
    raw = log(maximum(torch.where(predicted > 0, predicted, stand_in), 1e-300))
    return 2 * mean(kind.loss(raw, y, float(power), 0.0), weight)


def _root_mean_squares(y: Tensor, predicted: Tensor, weight: Tensor) -> list[float]:
    return root_mean_square((predicted - y).T, weight).tolist()


def _check_sign(metric: str, y: Tensor, allows_zero: bool) -> None:
    least = 0.0 - workers.highest(-y.T).amax().item()
    if least < 0 or (least == 0 and not allows_zero):
        rule = "at least 0" if allows_zero else "positive"
        raise ValueError(f"{metric} needs y to be {rule}, but its least is {least}.")
