"""Platt scaling: the factor and shifts on a classifier's logits that give the least log loss."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.primitives import clamp
from tabdet.objectives.classification import MulticlassLogLoss, probabilities

_MOST_STEPS, _TOLERANCE = 40, 3e-3
_FACTORS = 0.05, 4.0
# Of normal priors. They keep the answer finite where no row is wrong, or a class has no row.
_FACTOR_PRECISION, _SHIFT_PRECISION = 1.0, 0.25


class Scored(NamedTuple):
    """The rows of one task. Two classes have one score, and more have one each."""

    raw: Tensor  # (scores, rows), without the offset
    offset: Tensor  # (scores, rows)
    labels: Tensor  # (1, rows)
    weight: Tensor  # (rows,)

    def take(self, rows: Tensor) -> Scored:
        return Scored(*(part[..., rows] for part in self))

    def probabilities(self, scaling: Scaling) -> Tensor:
        """(classes, rows)."""
        return probabilities(scaling(self).contiguous(), max(2, len(self.raw)))

    def of_true_class(self, scaling: Scaling) -> Tensor:
        """(rows,): its probability."""
        return self.probabilities(scaling).gather(0, self.labels.long())[0]


class Scaling(NamedTuple):
    factor: float  # 1 over the temperature
    shifts: Tensor  # (scores,)

    @classmethod
    def identity(cls, rows: Scored) -> Scaling:
        return cls(1.0, rows.raw.new_zeros(len(rows.raw)))

    def __call__(self, rows: Scored) -> Tensor:
        return rows.raw * self.factor + self.shifts[:, None] + rows.offset


def choose(rows: Scored, may_shift: bool) -> Scaling:
    """The simplest scaling that the rows call for: none, a factor, or that and shifts.

    By chance, a parameter gains half a unit of log-likelihood. It must gain 1, and all 1 more.
    """
    weight = rows.weight  # Uneven weights count as the fewer even ones that are worth as much.
    rows = rows._replace(weight=weight * (_total(weight) / _total(weight * weight)))
    best = Scaling.identity(rows)
    least = _loss(rows, best)
    n_shifts = max(2, len(rows.raw)) - 1
    for has_shifts, price in [(False, 2), (True, 3 + n_shifts)][: 1 + may_shift]:
        scaling = fit(rows, has_shifts)
        if (loss := _loss(rows, scaling) + price) < least:
            best, least = scaling, loss
    return best


def fit(rows: Scored, has_shifts: bool = False) -> Scaling:
    """By Newton steps, for the factor and the shifts in turn."""
    factor, shifts = Scaling.identity(rows)
    center = shifts
    if has_shifts:  # About the mean score, the factor and the shifts hardly undo each other.
        center = sums.total(rows.raw * rows.weight, 1) * (1 / (_total(rows.weight) or 1.0))
        rows = rows._replace(raw=rows.raw - center[:, None], offset=rows.offset + center[:, None])
    logits = _by_class(rows.raw)
    is_true = (rows.labels == torch.arange(len(logits))[:, None]).double()
    margins = logits - logits.gather(0, rows.labels.long())
    for _ in range(_MOST_STEPS):
        p = rows.probabilities(Scaling(factor, shifts))
        mean = sums.total(p * margins, 0)
        variance = sums.total(p * ((margins - mean) * (margins - mean)), 0)
        slope = _total(mean * rows.weight) + _FACTOR_PRECISION * (factor - 1)
        step = slope / (_total(variance * rows.weight) + _FACTOR_PRECISION)
        before, factor = factor, clamp(clamp(factor - step, factor / 2, factor * 2), *_FACTORS)
        change = abs(factor - before)
        if has_shifts:
            p, own = rows.probabilities(Scaling(factor, shifts)), slice(-len(shifts), None)
            slopes = sums.total((p - is_true)[own] * rows.weight, 1) + shifts * _SHIFT_PRECISION
            curvatures = sums.total((p * (1.0 - p))[own] * rows.weight, 1) + _SHIFT_PRECISION
            # All classes move at once, so each goes only half of the way.
            steps = (slopes / curvatures * (1.0 if len(shifts) == 1 else 0.5)).clamp(-1.0, 1.0)
            shifts, change = shifts - steps, max(change, steps.abs().amax().item())
        if change < _TOLERANCE:
            break
    return Scaling(factor, shifts + center * (1 - factor))


def _by_class(raw: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(raw), raw]) if len(raw) == 1 else raw


def _loss(rows: Scored, scaling: Scaling) -> float:
    logits = _by_class(scaling(rows)).contiguous()
    labels, weight = rows.labels.contiguous(), rows.weight.contiguous()
    return _total(MulticlassLogLoss(len(logits)).losses(logits, labels, weight))


def _total(values: Tensor) -> float:
    return sums.total(values, 0).item()
