"""The registry of metrics, and from a choice of one to a `Metric`.

A metric can decide an early stop, so those with names of their own are computed with exact sums.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from math import fsum, isnan, nan
from typing import Any, NamedTuple

from torch import Tensor

from tabdet.objectives import class_metrics, gaps, ndcg, regression_metrics, sklearn_metrics
from tabdet.objectives.concordance import concordance
from tabdet.objectives.metric_direction import can_score, find_sign
from tabdet.objectives.metric_functions import from_tensors, may_take_either, warn_of_option
from tabdet.objectives.truth import HIGHER, LOWER, UNKNOWN, Metric, Score, Truth
from tabdet.parallel import workers
from tabdet.settings import Rule
from tabdet.table.table import Table
from tabdet.table.target import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL, Target


class _Entry(NamedTuple):
    on: Callable[..., Score]  # of a `Truth`, and the values of `settings`
    sign: int
    settings: tuple[str, ...] = ()


def _plain(score: Callable[..., float], sign: int, *settings: str) -> _Entry:
    """`score` takes y, predictions and weights, and then the values of `settings`."""

    def on(truth: Truth, *values: Any) -> Score:
        return lambda predicted: score(truth.y, predicted, truth.weight, *values)

    return _Entry(on, sign, settings)


_METRICS = {
    REGRESSION: {
        "rmse": _plain(regression_metrics.rmse, LOWER),
        "mse": _plain(regression_metrics.mse, LOWER),
        "mae": _plain(regression_metrics.mae, LOWER),
        "rmsle": _plain(regression_metrics.rmsle, LOWER),
        "pinball": _plain(regression_metrics.pinball, LOWER, "quantile"),
        "poisson_deviance": _plain(partial(regression_metrics.deviance, power=1), LOWER),
        "gamma_deviance": _plain(partial(regression_metrics.deviance, power=2), LOWER),
        "tweedie_deviance": _plain(regression_metrics.deviance, LOWER, "tweedie_power"),
    },
    CLASSIFICATION: {
        "log_loss": _plain(class_metrics.log_loss, LOWER),
        "brier": _plain(class_metrics.brier, LOWER),
        "accuracy": _plain(class_metrics.accuracy, HIGHER),
        "balanced_accuracy": _plain(class_metrics.balanced_accuracy, HIGHER),
        "f1": _plain(class_metrics.f1, HIGHER),
        "auc": _plain(class_metrics.auc, HIGHER),
        "average_precision": _plain(class_metrics.average_precision, HIGHER),
    },
    RANKING: {"ndcg": _Entry(ndcg.Ndcg.of, HIGHER, ("ndcg_depth",))},
    SURVIVAL: {"concordance": _plain(concordance, HIGHER)},
}
_NAMES = [name for own in _METRICS.values() for name in own]
# scikit-learn's names for the same metrics, which then get exact sums too. "neg_" negates one.
_ALIASES = {
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_squared_error": "mse",
    "neg_mean_absolute_error": "mae",
    "neg_root_mean_squared_log_error": "rmsle",
    "neg_mean_poisson_deviance": "poisson_deviance",
    "neg_mean_gamma_deviance": "gamma_deviance",
    "neg_log_loss": "log_loss",
    "neg_brier_score": "brier",
    "roc_auc": "auc",
    "roc_auc_ovr": "auc",
}
CHOICE = Rule(
    lambda value: (
        callable(value)
        or (isinstance(value, str) and (value in _NAMES or value in sklearn_metrics.names()))
    ),
    f"a function, a scikit-learn scorer or its name, or one of {', '.join(map(repr, _NAMES))}",
)


def choose(settings: Any, target: Target, table: Table) -> tuple[Metric | None, tuple[Metric, ...]]:
    """The early-stopping metric (None for the loss), and all metrics to record."""
    stopping, others = settings.stopping_metric, settings.metrics or ()
    others = [each for each in others if each != stopping]
    chosen = [_given(each, "metrics", target, settings, table)[0] for each in others]
    deciding = None if stopping == "loss" else _deciding(stopping, target, settings, table)
    chosen += [deciding] if deciding else []
    names = ["loss", *(metric.name for metric in chosen)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"metrics would record two scores named {repeated[0]!r}. A function is recorded under "
            "its __name__, which a lambda or a partial can be given too."
        )
    return deciding, tuple(chosen)


def usual(target: Target, names: Sequence[str], settings: Any) -> list[Metric]:
    """A loss's default metrics, and for two classes the AUC."""
    if _has_two_classes(target):
        names = [*names, "auc"]
    return [_metric(name, "metrics", target, settings) for name in names]


def _has_two_classes(target: Target) -> bool:
    return all(task.classes is not None and task.n_outputs == 2 for task in target.each_task)


def _deciding(choice: Any, target: Target, settings: Any, table: Table) -> Metric:
    metric, is_of_tensors = _given(choice, "stopping_metric", target, settings, table)
    if metric.sign == UNKNOWN:
        sign = find_sign(metric, target, table, may_fail=is_of_tensors)
        # Under a loss of the user's own, y need not be the right prediction.
        is_unsure = target.is_regression and callable(settings.loss) and sign == HIGHER
        metric = metric._replace(sign=UNKNOWN if is_unsure and is_of_tensors else sign)
    elif sklearn_metrics.is_home_made(choice) and find_sign(metric, target, table) == LOWER:
        warnings.warn(
            f"The scorer {metric.name!r} in stopping_metric gives wrong predictions a higher score "
            "than right ones, so the fit will stop at its worst. Check its greater_is_better.",
            stacklevel=1,
        )
    if metric.sign == UNKNOWN:
        warnings.warn(
            f"Cannot tell whether stopping_metric {metric.name!r} is better when higher or lower, "
            "so lower is taken to be better. Give the function the attribute "
            "higher_is_better = True or False.",
            stacklevel=1,
        )
        return metric._replace(sign=LOWER)
    return metric


def _given(
    choice: Any, argument: str, target: Target, settings: Any, table: Table
) -> tuple[Metric, bool]:
    """A user's choice, and whether it is a function of tensors. One whose signature suits both
    forms gets arrays, unless it runs only on tensors."""
    read = partial(_metric, choice, argument, target, settings)
    is_of_tensors = callable(choice) and sklearn_metrics.read(choice, argument) is None
    if may_take_either(choice) and not _runs(read, target, table):
        is_of_tensors = _runs(partial(_of_tensors, choice, target), target, table)
    if not is_of_tensors:
        return read(), False
    warn_of_option(choice)
    return _of_tensors(choice, target), True


def _runs(read: Callable[[], Metric], target: Target, table: Table) -> bool:
    try:
        return can_score(read(), target, table)
    except ValueError:  # such as a function that does not say whether it takes labels
        return False


def _metric(choice: Any, argument: str, target: Target, settings: Any) -> Metric:
    """From a name, or anything in scikit-learn's forms."""
    tasks, fitting = target.each_task, _METRICS[target.each_task[0].task]
    if isinstance(choice, str) and (choice in _NAMES or _ALIASES.get(choice) in fitting):
        return _of_all_targets([_named(choice, argument, fitting, settings)] * len(tasks), target)
    scorer = sklearn_metrics.read(choice, argument)
    assert scorer is not None, "a function of tensors"
    if target.tasks and _has_two_classes(target):
        if scorer.joins_labels:
            return sklearn_metrics.as_metric(scorer, argument, target)
        scorer = scorer.for_one_label()
    metrics = [sklearn_metrics.as_metric(scorer, argument, task) for task in tasks]
    return _of_all_targets(metrics, target)


def _of_tensors(function: Any, target: Target) -> Metric:
    return _of_all_targets([from_tensors(function, task) for task in target.each_task], target)


def _of_all_targets(metrics: list[Metric], target: Target) -> Metric:
    """From a metric for each task."""
    if target.tasks:
        return _mean_of(metrics, [task.n_outputs for task in target.tasks])
    has_columns = target.is_regression and target.n_outputs > 1
    return _allowing_gaps(metrics[0], target.n_outputs) if has_columns else metrics[0]


def _named(name: str, argument: str, fitting: dict[str, _Entry], settings: Any) -> Metric:
    if (entry := fitting.get(_ALIASES.get(name, name))) is None:
        raise ValueError(
            f"{name!r} in {argument} does not suit this target, which takes "
            f"{', '.join(map(repr, fitting))}."
        )
    values = [getattr(settings, each) for each in entry.settings]
    factor = -1 if name.startswith("neg_") else 1

    def on(truth: Truth) -> Score:
        score = entry.on(truth, *values)
        return lambda predicted: score(predicted) * factor

    return Metric(name, on, entry.sign * factor)


def _mean_of(metrics: list[Metric], sizes: list[int]) -> Metric:
    """A metric for each column of y, which has that many predictions. Each is scored on the rows
    where it is known, and one whose rows give no score is left out."""

    def on(truth: Truth) -> Score:
        known = {at: truth.known_in(at) for at in range(len(metrics))}
        known = {at: each for at, each in known.items() if workers.count(len(each[0].weight))}
        scores = [(at, metrics[at].on(own), rows) for at, (own, rows) in known.items()]

        def mean(predicted: Tensor) -> float:
            parts = predicted.split(sizes)
            found = [score(parts[at][:, rows]) for at, score, rows in scores]
            found = [each for each in found if not isnan(each)]
            return fsum(found) / len(found) if found else nan

        return mean

    return metrics[0]._replace(on=on)


def _allowing_gaps(metric: Metric, n_targets: int) -> Metric:
    """For real targets, which a metric takes all at once if no cell is missing."""
    by_column = _mean_of([metric] * n_targets, [1] * n_targets)

    def on(truth: Truth) -> Score:
        return (by_column if gaps.are_in(truth.y.T) else metric).on(truth)

    return metric._replace(on=on)
