"""Log loss. The target is one row of class indices."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import kernel, routine, use_kernels
from tabdet.exact.elementary import ROUNDER, exp, log, sigmoid, softplus
from tabdet.exact.primitives import Values, maximum
from tabdet.exact.sums import snap
from tabdet.objectives.base import Arrays, Derivatives, Objective, Pointwise, run_over_rows
from tabdet.parallel.row_sums import mean_over_rows, scalar_total_over_rows

FEW_CLASSES, MAX_CLASSES = 3, 2**10
# Odds against the top class are at most 1, so on this grid their sum is exact.
_ODDS_GRID = ROUNDER / 2**42
_LOWEST_LOG_ODDS = -80.0  # keeps the odds normal in float32
_CHUNK = 256  # rows whose scores stay in cache between passes


def log_loss(n_classes: int) -> Objective:
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"y has {n_classes} classes, and at most {MAX_CLASSES} are supported. "
            "For a numeric target, use a regressor."
        )
    return BinaryLogLoss() if n_classes == 2 else MulticlassLogLoss(n_classes)


class BinaryLogLoss(Pointwise):
    """One raw score: the log odds of the second class."""

    max_step = 10.0

    @staticmethod
    def loss(raw: Values, y: Values, shape: float, size: Values) -> Values:
        return softplus(raw * (1.0 - (y + y)))

    @staticmethod
    def derivatives(raw: Values, y: Values, shape: float, size: Values) -> Derivatives:
        p = sigmoid(raw)
        return p - y, p * (1.0 - p)

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        if offset is None:
            return log_priors(y, weight, 2).diff()
        return super().start(y, weight, offset)


class MulticlassLogLoss(Objective):
    """A raw score for each class, under softmax."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes
        # A pure leaf's first Newton step is about the number of classes, which overshoots.
        self.max_step = 10.0 if n_classes <= FEW_CLASSES else 2.0

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        """With an offset this is only near the best."""
        priors = log_priors(y, weight, self.n_classes)
        return priors if offset is None else priors - mean_over_rows(offset.T, weight)

    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        if use_kernels(raw.device):
            out = torch.empty_like(weight)
            run_over_rows(_losses_kernel, raw, y, weight, *_scratch(weight), out)
            return out
        top, _, total = _odds(raw)
        return (log(total) + (top - raw.gather(0, y.long())[0])) * weight

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        if use_kernels(raw.device):
            run_over_rows(_derivatives_kernel, raw, y, weight, *_scratch(weight), out)
            return
        _, odds, total = _odds(raw)
        p = odds.float().double() / total  # The kernel keeps the odds in float32 `out`.
        is_true = y == torch.arange(self.n_classes, device=y.device)[:, None]
        out[0], out[1] = (p - is_true.double()) * weight, p * (1.0 - p) * weight


def probabilities(raw: Tensor, n_classes: int) -> Tensor:
    """(classes, rows)."""
    if use_kernels(raw.device) and not raw.requires_grad:
        out = raw.new_empty(n_classes, raw.shape[1])
        run_over_rows(_probabilities_kernel, raw.contiguous(), *_scratch(out[0]), out)
        return out
    if n_classes == 2:
        return sigmoid(torch.cat([-raw, raw]))
    _, odds, total = _odds(raw)
    return odds / total


def log_priors(y: Tensor, weight: Tensor, n_classes: int) -> Tensor:
    totals = [scalar_total_over_rows(weight * (y[0] == k)) for k in range(n_classes)]
    largest = max(totals) or 1.0
    return y.new_tensor([log(max(total / largest, 1e-12)) for total in totals])


def _odds(raw: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    top = raw.amax(0)
    odds = exp(maximum(raw - top, _LOWEST_LOG_ODDS))
    return top, odds, snap(odds, _ODDS_GRID).sum(0)


def _scratch(weight: Tensor) -> Tensor:
    return weight.new_empty(2, len(weight))


@routine
def _fill_odds(
    raw: np.ndarray, top: np.ndarray, total: np.ndarray, rows: range, odds: np.ndarray | None
) -> None:
    """`_odds` for some rows. With `odds` None, numba compiles a version that stores none."""
    for row in rows:
        top[row], total[row] = raw[0, row], 0.0
    for k in range(1, len(raw)):
        for row in rows:
            top[row] = maximum(raw[k, row], top[row])
    for k in range(len(raw)):
        for row in rows:
            value = exp(maximum(raw[k, row] - top[row], _LOWEST_LOG_ODDS))
            total[row] += snap(value, _ODDS_GRID)
            if odds is not None:
                odds[k, row] = value


@kernel
def _probabilities_kernel(arrays: Arrays, start: int, stop: int) -> None:
    raw, top, total, out = arrays
    for first in range(start, stop, _CHUNK):
        rows = range(np.uint64(first), np.uint64(min(first + _CHUNK, stop)))
        if len(out) == 2:
            for row in rows:
                out[0, row], out[1, row] = sigmoid(-raw[0, row]), sigmoid(raw[0, row])
            continue
        _fill_odds(raw, top, total, rows, out)
        for k in range(len(raw)):
            for row in rows:
                out[k, row] /= total[row]


@kernel
def _losses_kernel(arrays: Arrays, start: int, stop: int) -> None:
    raw, y, weight, top, total, out = arrays
    for first in range(start, stop, _CHUNK):
        rows = range(np.uint64(first), np.uint64(min(first + _CHUNK, stop)))
        _fill_odds(raw, top, total, rows, None)
        for row in rows:
            out[row] = (log(total[row]) + (top[row] - raw[int(y[0, row]), row])) * weight[row]


@kernel
def _derivatives_kernel(arrays: Arrays, start: int, stop: int) -> None:
    raw, y, weight, top, total, out = arrays
    for first in range(start, stop, _CHUNK):
        rows = range(np.uint64(first), np.uint64(min(first + _CHUNK, stop)))
        _fill_odds(raw, top, total, rows, out[0])
        for k in range(len(raw)):
            for row in rows:
                p = np.float64(out[0, k, row]) / total[row]
                out[0, k, row] = (p - (1.0 if y[0, row] == k else 0.0)) * weight[row]
                out[1, k, row] = p * (1.0 - p) * weight[row]
