"""Exact scores of classes.

y is (1, rows) of class indices, `predicted` is (classes, rows), and `weight` is (rows,). With two
classes the second is the positive one. With more, most scores are the mean of each class's against
the rest, without the classes for which these rows leave it undefined.
"""

from __future__ import annotations

from collections.abc import Callable
from math import fsum

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.elementary import log
from tabdet.exact.primitives import maximum
from tabdet.objectives.regression_metrics import mean
from tabdet.parallel import workers
from tabdet.parallel.row_sums import total_over_rows


def accuracy(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return mean((predicted.argmax(0) == y).double(), weight)


def balanced_accuracy(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    by_class = _indicators(y[0], len(predicted)) * weight[:, None]
    right = total_over_rows(by_class * (predicted.argmax(0) == y).T).tolist()
    return _mean_ratio(right, total_over_rows(by_class).tolist())


def log_loss(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return -mean(log(maximum(predicted.gather(0, y.long()), 1e-300)), weight)


def brier(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    """Added up over the classes, if there are more than two."""
    misses = (predicted - _indicators(y[0], len(predicted)).T)[_first_scored(predicted) :]
    return mean(misses * misses, weight) * len(misses)


def f1(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    first = _first_scored(predicted)
    true, chosen = (_indicators(each, len(predicted)) for each in (y[0], predicted.argmax(0)))
    right, either = (total_over_rows(x[:, first:], weight) for x in (true * chosen, true + chosen))
    return _mean_ratio((right * 2.0).tolist(), either.tolist())


def auc(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return _mean_ratio(*_against_the_rest(_pairs_in_order, y, predicted, weight), undefined=0.5)


def average_precision(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return _mean_ratio(*_against_the_rest(_precisions, y, predicted, weight))


def _indicators(indices: Tensor, n_classes: int) -> Tensor:
    """(rows, classes)."""
    return (torch.arange(n_classes, device=indices.device) == indices[:, None]).double()


def _first_scored(predicted: Tensor) -> int:
    return int(len(predicted) == 2)


def _mean_ratio(parts: list[float], totals: list[float], undefined: float = 0.0) -> float:
    ratios = [part / total for part, total in zip(parts, totals, strict=True) if total]
    return fsum(ratios) / len(ratios) if ratios else undefined


def _against_the_rest(
    ratio: Callable[..., tuple[float, float]], y: Tensor, predicted: Tensor, weight: Tensor
) -> tuple[list[float], list[float]]:
    """Each scored class's numerator and denominator."""
    first = _first_scored(predicted)
    own = torch.cat([y, weight[None], predicted[first:]]).T.cpu()
    labels, weight, *by_class = workers.concatenate(own).T.contiguous()
    weight = sums.on_grid(weight, 0, sums.sum_bits(len(weight)))  # Its sums are then exact.
    found = [
        ratio(*scores.sort(stable=True), weight * (labels == at), weight * (labels != at))
        for at, scores in enumerate(by_class, first)
    ]
    return [part for part, _ in found], [total for _, total in found]


def _pairs_in_order(
    ordered: Tensor, order: Tensor, positives: Tensor, negatives: Tensor
) -> tuple[float, float]:
    below = _running(negatives[order])
    ends = [torch.searchsorted(ordered, ordered, right=side) for side in (False, True)]
    beaten = (below[ends[0]] + below[ends[1]]) * 0.5  # A tie counts half.
    n_pairs = positives.sum().item() * below[-1].item()
    return sums.total(positives[order] * beaten, 0).item(), n_pairs


def _precisions(
    ordered: Tensor, order: Tensor, positives: Tensor, negatives: Tensor
) -> tuple[float, float]:
    """Each positive row has the precision among the rows that score at least as high."""
    first_tied = torch.searchsorted(ordered, ordered)
    below = [_running(each[order]) for each in (positives, negatives)]
    right, wrong = (own[-1] - own[first_tied] for own in below)
    precisions = right / maximum(right + wrong, 1e-300)
    return sums.total(positives[order] * precisions, 0).item(), below[0][-1].item()


def _running(weight: Tensor) -> Tensor:
    """(rows + 1,): the total before each row, and then of all."""
    return torch.cat([weight.new_zeros(1), weight.cumsum(0)])
