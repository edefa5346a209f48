"""Scores that can decide an early stop, and so are computed with exact sums.

Each takes the truth (targets, rows), predictions (targets or classes, rows) and weights (rows,).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import fsum
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.elementary import log
from tabdet.exact.primitives import maximum
from tabdet.objectives.scale import root_mean_square
from tabdet.parallel import workers
from tabdet.parallel.row_sums import mean_over_rows, total_over_rows
from tabdet.table.target import CLASSIFICATION, REGRESSION, Target


class Metric(NamedTuple):
    name: str
    score: Callable[[Tensor, Tensor, Tensor], float]
    sign: int  # 1 if lower is better, else -1


def _mean(values: Tensor, weight: Tensor) -> float:
    return fsum(mean_over_rows(values.T, weight).tolist()) / len(values)


def _root_mean_squares(y: Tensor, predicted: Tensor, weight: Tensor) -> list[float]:
    return root_mean_square((predicted - y).T, weight).tolist()


def _rmse(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return fsum(_root_mean_squares(y, predicted, weight)) / len(y)


def _mse(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return fsum(root * root for root in _root_mean_squares(y, predicted, weight)) / len(y)


def _rmsle(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    if (y < 0).any():
        raise ValueError(f"'rmsle' needs y to be at least 0, but its least is {y.amin().item()}.")
    return _rmse(log(y + 1.0), log(maximum(predicted, 0.0) + 1.0), weight)


def _mae(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return _mean((predicted - y).abs(), weight)


def _accuracy(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return _mean((predicted.argmax(0) == y).double(), weight)


def _balanced_accuracy(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    by_class = (torch.arange(len(predicted), device=y.device) == y.T) * weight[:, None]
    right = total_over_rows(by_class * (predicted.argmax(0) == y).T).tolist()
    totals = total_over_rows(by_class).tolist()
    recalls = [part / total for part, total in zip(right, totals, strict=True) if total]
    return fsum(recalls) / len(recalls)


def _log_loss(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    return -_mean(log(maximum(predicted.gather(0, y.long()), 1e-300)), weight)


def _auc(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
    own = torch.stack([y[0], predicted[1], weight], 1).cpu()
    labels, scores, weight = workers.concatenate(own).T
    weight = sums.on_grid(weight, 0, sums.sum_bits(len(weight)))
    ordered, order = scores.contiguous().sort(stable=True)
    negatives = torch.cat([weight.new_zeros(1), (weight * (1 - labels))[order].cumsum(0)])
    ends = [torch.searchsorted(ordered, scores.contiguous(), right=side) for side in (False, True)]
    beaten = (negatives[ends[0]] + negatives[ends[1]]) * 0.5  # A tie counts half.
    positives = weight * labels
    n_pairs = positives.sum().item() * negatives[-1].item()
    return sums.total(positives * beaten, 0).item() / n_pairs if n_pairs else 0.5


_METRICS = {
    REGRESSION: [
        Metric("rmse", _rmse, 1),
        Metric("mse", _mse, 1),
        Metric("mae", _mae, 1),
        Metric("rmsle", _rmsle, 1),
    ],
    CLASSIFICATION: [
        Metric("log_loss", _log_loss, 1),
        Metric("accuracy", _accuracy, -1),
        Metric("balanced_accuracy", _balanced_accuracy, -1),
        Metric("auc", _auc, -1),
    ],
}
NAMES = [metric.name for metrics in _METRICS.values() for metric in metrics]


def choose(
    stopping: Any, others: Sequence[Any], target: Target
) -> tuple[Metric | None, tuple[Metric, ...]]:
    """The early-stopping metric (None for the loss), and all metrics to record."""
    chosen = [_metric(each, "metrics", target) for each in others if each != stopping]
    deciding = None if stopping == "loss" else _metric(stopping, "stopping_metric", target)
    chosen += [deciding] if deciding else []
    names = ["loss", *(metric.name for metric in chosen)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"metrics would record two scores named {repeated[0]!r}.")
    return deciding, tuple(chosen)


def usual(target: Target, names: Sequence[str]) -> list[Metric]:
    """A loss's default metrics, and for two classes the AUC."""
    if all(task.classes is not None and task.n_outputs == 2 for task in target.each_task):
        names = [*names, "auc"]
    return [_metric(name, "metrics", target) for name in names]


def _metric(choice: Any, argument: str, target: Target) -> Metric:
    if target.tasks:
        return _mean_of([_metric(choice, argument, task) for task in target.tasks], target)
    if callable(choice):
        return _from_function(choice, target)
    fitting = {metric.name: metric for metric in _METRICS[target.task]}
    if target.n_outputs != 2:
        fitting.pop("auc", None)
    if choice not in fitting:
        raise ValueError(
            f"{choice!r} in {argument} does not suit this target, which takes "
            f"{', '.join(map(repr, fitting))}. 'auc' is for exactly two classes."
        )
    return fitting[choice]


def _from_function(function: Any, target: Target) -> Metric:
    def score(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
        y, predicted = workers.concatenate(y.T).T, workers.concatenate(predicted.T).T
        weight = workers.concatenate(weight)
        if target.is_classification:
            return float(function(y[0].long(), predicted.T, weight))
        return float(function(*(t[0] if target.flat else t.T for t in (y, predicted)), weight))

    name = getattr(function, "__name__", "<unnamed>")
    sign = -1 if getattr(function, "higher_is_better", False) else 1
    return Metric("metric" if name.startswith("<") else name, score, sign)


def _mean_of(metrics: list[Metric], target: Target) -> Metric:
    def score(y: Tensor, predicted: Tensor, weight: Tensor) -> float:
        shares = predicted.split([task.n_outputs for task in target.tasks])
        tasks = zip(metrics, y.split(1), shares, strict=True)
        return fsum(metric.score(own, p, weight) for metric, own, p in tasks) / len(metrics)

    return metrics[0]._replace(score=score)
