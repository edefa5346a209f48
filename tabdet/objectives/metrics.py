"""Scores that can decide an early stop, and so are computed with exact sums.

Most take the truth (targets, rows), predictions (targets or classes, rows) and weights (rows,).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import fsum, nan
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact import sums
from tabdet.exact.elementary import log
from tabdet.exact.primitives import maximum
from tabdet.objectives import ndcg
from tabdet.objectives.concordance import concordance
from tabdet.objectives.scale import root_mean_square
from tabdet.objectives.truth import Truth
from tabdet.parallel import workers
from tabdet.parallel.row_sums import mean_over_rows, total_over_rows
from tabdet.settings import FUNCTION
from tabdet.table.target import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL, Target

Score = Callable[[Tensor], float]  # of predictions


class Metric(NamedTuple):
    name: str
    on: Callable[[Truth], Score]  # It does what needs no predictions, once for all rounds.
    sign: int  # 1 if lower is better, else -1


def _plain(name: str, score: Callable[[Tensor, Tensor, Tensor], float], sign: int) -> Metric:
    return Metric(name, lambda truth: lambda found: score(truth.y, found, truth.weight), sign)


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
        _plain("rmse", _rmse, 1),
        _plain("mse", _mse, 1),
        _plain("mae", _mae, 1),
        _plain("rmsle", _rmsle, 1),
    ],
    CLASSIFICATION: [
        _plain("log_loss", _log_loss, 1),
        _plain("accuracy", _accuracy, -1),
        _plain("balanced_accuracy", _balanced_accuracy, -1),
        _plain("auc", _auc, -1),
    ],
    RANKING: [Metric("ndcg", partial(ndcg.Ndcg.of, depth=ndcg.DEFAULT_DEPTH), -1)],
    SURVIVAL: [_plain("concordance", concordance, -1)],
}
CHOICE = FUNCTION.or_one_of(*(metric.name for own in _METRICS.values() for metric in own))


def choose(settings: Any, target: Target) -> tuple[Metric | None, tuple[Metric, ...]]:
    """The early-stopping metric (None for the loss), and all metrics to record."""
    stopping, others = settings.stopping_metric, settings.metrics or ()
    chosen = [_metric(each, "metrics", target, settings) for each in others if each != stopping]
    is_loss = stopping == "loss"
    deciding = None if is_loss else _metric(stopping, "stopping_metric", target, settings)
    chosen += [deciding] if deciding else []
    names = ["loss", *(metric.name for metric in chosen)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"metrics would record two scores named {repeated[0]!r}.")
    return deciding, tuple(chosen)


def usual(target: Target, names: Sequence[str], settings: Any) -> list[Metric]:
    """A loss's default metrics, and for two classes the AUC."""
    if all(task.classes is not None and task.n_outputs == 2 for task in target.each_task):
        names = [*names, "auc"]
    return [_metric(name, "metrics", target, settings) for name in names]


def _metric(choice: Any, argument: str, target: Target, settings: Any) -> Metric:
    if target.tasks:
        by_task = [_metric(choice, argument, task, settings) for task in target.tasks]
        return _mean_of(by_task, [task.n_outputs for task in target.tasks])
    metric = _of_one_task(choice, argument, target, settings)
    has_columns = target.is_regression and target.n_outputs > 1
    return _allowing_gaps(metric, target.n_outputs) if has_columns else metric


def _of_one_task(choice: Any, argument: str, target: Target, settings: Any) -> Metric:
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
    if choice == "ndcg":
        return fitting[choice]._replace(on=partial(ndcg.Ndcg.of, depth=settings.ndcg_depth))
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
    return _plain("metric" if name.startswith("<") else name, score, sign)


def _mean_of(metrics: list[Metric], sizes: list[int]) -> Metric:
    """A metric for each column of y, which has that many predictions. Each is scored on the rows
    where it is known, and one without any is left out."""

    def on(truth: Truth) -> Score:
        known = {at: truth.known_in(at) for at in range(len(metrics))}
        known = {at: each for at, each in known.items() if workers.count(len(each[0].weight))}
        scores = [(at, metrics[at].on(own), rows) for at, (own, rows) in known.items()]

        def mean(predicted: Tensor) -> float:
            parts = predicted.split(sizes)
            found = [score(parts[at][:, rows]) for at, score, rows in scores]
            return fsum(found) / len(found) if found else nan

        return mean

    return metrics[0]._replace(on=on)


def _allowing_gaps(metric: Metric, n_targets: int) -> Metric:
    """For real targets, which a metric takes all at once if no cell is missing."""
    by_column = _mean_of([metric] * n_targets, [1] * n_targets)
    return metric._replace(on=lambda truth: (by_column if truth.has_gaps() else metric).on(truth))
