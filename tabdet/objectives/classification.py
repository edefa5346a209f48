"""Log loss. A target is a row of class indices."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.cuda import elementwise
from tabdet.exact.compiler import formula, kernel, routine, use_kernels
from tabdet.exact.elementary import ROUNDER, exp, log, sigmoid, softplus
from tabdet.exact.primitives import Values, indicator, maximum
from tabdet.exact.sums import snap
from tabdet.objectives.base import Arrays, Derivatives, Objective, Pointwise, run_over_rows
from tabdet.parallel import workers
from tabdet.parallel.row_sums import mean_over_rows, scalar_total_over_rows

FEW_CLASSES, MAX_CLASSES = 3, 2**10
LEAST_SHARE = 1e-12  # of the commonest class's weight, for a class without rows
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
    """One raw score for each target: the log odds of its second class."""

    max_step = 10.0

    def __init__(self, n_targets: int = 1) -> None:
        self._n_targets = n_targets

    @property
    def typical_loss(self) -> float:
        return float(self._n_targets)

    @staticmethod
    def loss(raw: Values, y: Values, shape: float, size: Values) -> Values:
        return softplus(raw * (1.0 - (y + y)))

    @staticmethod
    def derivatives(raw: Values, y: Values, shape: float, size: Values) -> Derivatives:
        p = sigmoid(raw)
        return p - y, p * (1.0 - p)

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        """A constant label has no best score, so it starts as if half a row had the other class."""
        if offset is None:
            found = torch.cat([log_priors(own, weight, 2).diff() for own in y.split(1)])
        else:
            found = super().start(y, weight, offset)
        counts = workers.total(torch.stack([((y == k) & (weight > 0)).sum(1) for k in (0, 1)]))
        if counts.all():
            return found
        odds = log((counts[1].double() + 0.5) / (counts[0].double() + 0.5))
        odds = odds if offset is None else odds - mean_over_rows(offset.T, weight)
        return torch.where(counts.all(0), found, odds)


class MulticlassLogLoss(Objective):
    """A raw score for each class, under softmax."""

    is_row_by_row = True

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
        top = raw.amax(0)
        total = elementwise.evaluate(_odds_on_grid, raw, top).sum(0)
        return elementwise.evaluate(_loss, total, top, raw.gather(0, y.long())[0], weight)

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        if use_kernels(raw.device):
            run_over_rows(_derivatives_kernel, raw, y, weight, *_scratch(weight), out)
        else:
            self.fill_for_members(raw[None], y, weight, out[None])

    def fill_for_members(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        # The CPU's kernel keeps the odds in float32 too.
        odds, on_grid = out[:, 0], torch.empty_like(raw)
        elementwise.fill(_odds_both_ways, (odds, on_grid), raw, raw.amax(1, keepdim=True))
        classes = torch.arange(self.n_classes, device=y.device)[:, None]
        inputs = odds, on_grid.sum(1, keepdim=True), y, classes, weight
        elementwise.fill(_derivatives, out.unbind(1), *inputs)


def probabilities(raw: Tensor, n_classes: int) -> Tensor:
    """(classes, rows)."""
    if use_kernels(raw.device) and not raw.requires_grad:
        out = raw.new_empty(n_classes, raw.shape[1])
        run_over_rows(_probabilities_kernel, raw.contiguous(), *_scratch(out[0]), out)
        return out
    if n_classes == 2:
        return sigmoid(torch.cat([-raw, raw]))
    odds, on_grid = _odds_both_ways(raw, raw.amax(0))
    return odds / on_grid.sum(0)


def log_priors(y: Tensor, weight: Tensor, n_classes: int) -> Tensor:
    totals = [scalar_total_over_rows(weight * (y[0] == k)) for k in range(n_classes)]
    largest = max(totals) or 1.0
    return y.new_tensor([log(max(total / largest, LEAST_SHARE)) for total in totals])


@formula
def _odds_both_ways(raw: Values, top: Values) -> tuple[Values, Values]:
    """Against the top class: as they are, and on the grid."""
    odds = exp(maximum(raw - top, _LOWEST_LOG_ODDS))
    return odds, snap(odds, _ODDS_GRID)


def _odds_on_grid(raw: Values, top: Values) -> Values:
    return _odds_both_ways(raw, top)[1]


@formula
def _loss(total: Values, top: Values, raw_of_truth: Values, weight: Values) -> Values:
    return (log(total) + (top - raw_of_truth)) * weight


@formula
def _derivatives(odds: Values, total: Values, y: Values, k: Values, weight: Values) -> Derivatives:
    p = odds / total
    return (p - indicator(y == k)) * weight, p * (1.0 - p) * weight


def _scratch(weight: Tensor) -> Tensor:
    return weight.new_empty(2, len(weight))


@routine
def _fill_odds(
    raw: np.ndarray, top: np.ndarray, total: np.ndarray, rows: range, odds: np.ndarray | None
) -> None:
    """For some rows. With `odds` None, numba compiles a version that stores none."""
    for row in rows:
        top[row], total[row] = raw[0, row], 0.0
    for k in range(1, len(raw)):
        for row in rows:
            top[row] = maximum(raw[k, row], top[row])
    for k in range(len(raw)):
        for row in rows:
            value, on_grid = _odds_both_ways(raw[k, row], top[row])
            total[row] += on_grid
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
            out[row] = _loss(total[row], top[row], raw[int(y[0, row]), row], weight[row])


@kernel
def _derivatives_kernel(arrays: Arrays, start: int, stop: int) -> None:
    raw, y, weight, top, total, out = arrays
    for first in range(start, stop, _CHUNK):
        rows = range(np.uint64(first), np.uint64(min(first + _CHUNK, stop)))
        _fill_odds(raw, top, total, rows, out[0])
        for k in range(len(raw)):
            for row in rows:
                odds = np.float64(out[0, k, row])
                gradient, hessian = _derivatives(odds, total[row], y[0, row], k, weight[row])
                out[0, k, row], out[1, k, row] = gradient, hessian
