"""Scores that can decide an early stop, and so are computed with exact sums.

Each takes the truth (targets, rows), predictions (targets or classes, rows) and weights (rows,).
"""

from __future__ import annotations

from collections.abc import Callable
from math import fsum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact import sums, workers
from tabdet.objectives.scale import Scale
from tabdet.table.target import Target


class Metric(NamedTuple):
    name: str
    score: Callable[[Tensor, Tensor, Tensor], float]
    sign: int  # 1 if lower is better, else -1


def _mean(values: Tensor, weight: Tensor) -> float:
    return fsum(sums.mean_over_rows(values.T, weight).tolist()) / len(values)


def _rmse(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    errors = (predicted - y).T  # With their mirror images they have mean 0, at any magnitude.
    units = Scale.of(torch.cat([errors, -errors]), torch.cat([weight, weight])).unit
    return fsum(units.tolist()) / len(y)


def _mae(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return _mean((predicted - y).abs(), weight)


def _accuracy(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return _mean((predicted.argmax(0) == y).double(), weight)


def _auc(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    labels, scores, weight = workers.concatenate(
        torch.stack([y[0], predicted[1], weight], 1).cpu()
    ).T
    weight = sums.on_grid(weight, 0, sums.sum_bits(len(weight)))
    ordered, order = scores.contiguous().sort(stable=True)
    negatives = torch.cat([weight.new_zeros(1), (weight * (1 - labels))[order].cumsum(0)])
    ends = [torch.searchsorted(ordered, scores.contiguous(), right=side) for side in (False, True)]
    beaten = (negatives[ends[0]] + negatives[ends[1]]) * 0.5  # A tie counts half.
    positives = weight * labels
    n_pairs = positives.sum().item() * negatives[-1].item()
    return sums.total(positives * beaten, 0).item() / n_pairs if n_pairs else 0.5


_METRICS = {
    "regression": [Metric("rmse", _rmse, 1), Metric("mae", _mae, 1)],
    "classification": [Metric("accuracy", _accuracy, -1), Metric("auc", _auc, -1)],
}
NAMES = [metric.name for metrics in _METRICS.values() for metric in metrics]


def choose(choice: Any, target: Target) -> Metric | None:
    """None stands for the loss."""
    if callable(choice):

        def score(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
            if target.task == "classification":
                return float(choice(y[0].long(), predicted.T, weight))
            return float(choice(*(t[0] if target.flat else t.T for t in (y, predicted)), weight))

        return Metric("metric", score, 1)
    fitting = {metric.name: metric for metric in _METRICS[target.task]}
    if choice != "loss" and (choice not in fitting or (choice == "auc" and target.n_outputs != 2)):
        raise ValueError(
            f"stopping_metric={choice!r} does not suit this target: 'rmse' and 'mae' are for "
            "regression, 'accuracy' for classes, and 'auc' for exactly two classes."
        )
    return fitting.get(choice)
