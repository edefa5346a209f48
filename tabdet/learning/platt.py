"""Platt scaling: the factors and shifts on a classifier's logits that give the least log loss."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.primitives import clamp
from tabdet.objectives.classification import MulticlassLogLoss, probabilities

_MOST_STEPS, _TOLERANCE = 30, 3e-3
_FACTORS = 0.05, 4.0
_MOST_CLASSES = 128  # for a factor and a shift of each one's own
_PRICE = 2.0  # in log-likelihood, of a parameter. By chance one gains 0.5.
# Of normal priors. They keep the answer finite where no row is wrong, or a class has no row.
_FACTOR_PRECISION, _DEVIATION_PRECISION, _SHIFT_PRECISION = 1.0, 4.0, 0.25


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
    factors: Tensor  # (scores,)
    shifts: Tensor

    @classmethod
    def by(cls, factor: float, rows: Scored) -> Scaling:
        shifts = rows.raw.new_zeros(len(rows.raw))
        return cls(shifts + factor, shifts)

    def __call__(self, rows: Scored) -> Tensor:
        return rows.raw * self.factors[:, None] + self.shifts[:, None] + rows.offset


def choose(rows: Scored, may_shift: bool) -> Scaling:
    """The simplest scaling that the rows call for: none, one factor, or those of each class."""
    weight = rows.weight  # Uneven weights count as the fewer even ones that are worth as much.
    rows = rows._replace(weight=weight * (_total(weight) / _total(weight * weight)))
    options = [(Scaling.by(1.0, rows), 0), (common := Scaling.by(fit_factor(rows), rows), 1)]
    n_parameters = max(2, 2 * len(rows.raw) - 1)
    can_pay = _loss(rows, common) > _PRICE * (n_parameters - 1)
    if may_shift and can_pay and len(rows.raw) <= _MOST_CLASSES:
        options.append((fit_each_class(rows, common), n_parameters))
    return min(options, key=lambda option: _loss(rows, option[0]) + _PRICE * option[1])[0]


def fit_factor(rows: Scored) -> float:
    """One for all classes, which is 1 over the temperature. By Newton's method."""
    factor, logits = 1.0, _by_class(rows.raw)
    margins = logits - logits.gather(0, rows.labels.long())
    for _ in range(_MOST_STEPS):
        p = rows.probabilities(Scaling.by(factor, rows))
        mean = sums.total(p * margins, 0)
        variance = sums.total(p * ((margins - mean) * (margins - mean)), 0)
        slope = _total(mean * rows.weight) + _FACTOR_PRECISION * (factor - 1)
        step = slope / (_total(variance * rows.weight) + _FACTOR_PRECISION)
        before, factor = factor, clamp(clamp(factor - step, factor / 2, factor * 2), *_FACTORS)
        if abs(factor - before) < _TOLERANCE:
            break
    return factor


def fit_each_class(rows: Scored, start: Scaling) -> Scaling:
    """A factor and a shift for each score, by Newton steps that are halved until they help."""
    prior = _prior_precision(n_scores := len(rows.raw))
    identity = torch.cat(Scaling.by(1.0, rows))

    def pull(scaling: Scaling) -> Tensor:
        return sums.total(prior * (torch.cat(scaling) - identity), 1)

    def cost(scaling: Scaling) -> float:
        return _loss(rows, scaling) + 0.5 * _total(pull(scaling) * (torch.cat(scaling) - identity))

    best, least, size = start, cost(start), 1.0
    for _ in range(_MOST_STEPS):
        if size == 1:
            gradient, hessian = _derivatives(rows, best)
            step = _solve(hessian + prior, gradient + pull(best))
        factors, shifts = (torch.cat(best) - step * size).split(n_scores)
        gain = least - cost(tried := Scaling(factors.clamp(*_FACTORS), shifts))
        best, least, size = (tried, least - gain, 1.0) if gain > 0 else (best, least, size / 2)
        if abs(gain) < _TOLERANCE:
            break
    return best


def _prior_precision(n_scores: int) -> Tensor:
    """Of all factors and then all shifts. The factors stay near their mean, and that near 1."""
    zeros = torch.zeros(n_scores, n_scores, dtype=torch.float64)
    eye = torch.eye(n_scores, dtype=torch.float64)
    of_factors = (eye - 1 / n_scores) * _DEVIATION_PRECISION + _FACTOR_PRECISION / n_scores**2
    return _blocks(of_factors, zeros, eye * _SHIFT_PRECISION)


def _derivatives(rows: Scored, scaling: Scaling) -> tuple[Tensor, Tensor]:
    """The loss's gradient and Hessian, for all factors and then all shifts."""
    raw, weight, p = rows.raw, rows.weight, rows.probabilities(scaling)
    is_true = (rows.labels == torch.arange(len(p))[:, None]).double()
    p, misses = p[-len(raw) :], ((p - is_true) * weight)[-len(raw) :]
    means, eye = torch.cat([p * raw, p]), torch.eye(len(raw), dtype=torch.float64)
    moments = (eye * sums.total(each * weight, 1) for each in (p * raw * raw, p * raw, p))
    hessian = _blocks(*moments) - sums.matmul(means * weight, means.T)
    return sums.total(torch.cat([misses * raw, misses]), 1), hessian


def _blocks(first: Tensor, both: Tensor, second: Tensor) -> Tensor:
    return torch.cat([torch.cat([first, both], 1), torch.cat([both, second], 1)])


def _solve(matrix: Tensor, vector: Tensor) -> Tensor:
    """Gauss-Jordan elimination, for a positive definite matrix. LAPACK's bits vary by machine."""
    system = torch.cat([matrix, vector[:, None]], 1)
    for at in range(len(system)):
        row = system[at] / system[at, at : at + 1]
        system = system - system[:, at, None] * row
        system[at] = row
    return system[:, -1]


def _by_class(raw: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(raw), raw]) if len(raw) == 1 else raw


def _loss(rows: Scored, scaling: Scaling) -> float:
    logits = _by_class(scaling(rows)).contiguous()
    labels, weight = rows.labels.contiguous(), rows.weight.contiguous()
    return _total(MulticlassLogLoss(len(logits)).losses(logits, labels, weight))


def _total(values: Tensor) -> float:
    return sums.total(values, 0).item()
