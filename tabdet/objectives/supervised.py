"""From a choice of loss to a `Problem`: each loss scales its targets in its own way."""

from __future__ import annotations

from dataclasses import replace
from math import fsum
from typing import Any

import torch
from torch import Tensor

from tabdet.exact.elementary import exp, log
from tabdet.objectives import links, metrics, regression, tasks
from tabdet.objectives.base import Objective
from tabdet.objectives.classification import log_loss
from tabdet.objectives.custom import CustomLoss, couples_rows
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.scale import Scale
from tabdet.objectives.settings import LOG_LINKED
from tabdet.parallel import workers
from tabdet.settings import with_auto
from tabdet.table import quantiles
from tabdet.table.table import Table
from tabdet.table.target import Target


def resolve_loss(settings: Any, target: Target, table: Table) -> Any:
    if target.task != "regression":
        return with_auto(settings, loss="log_loss")
    delta = 1.0
    if settings.loss == "huber" and settings.huber_delta == "auto":
        deviations = quantiles.median_and_deviation(table, _without_offset(table), 0)[1].tolist()
        delta = fsum(deviations) / len(deviations) or 1.0
    return with_auto(settings, loss="squared_error", huber_delta=delta)


def _without_offset(table: Table) -> Tensor:
    if table.offset is None:
        return table.target
    links.check_offset(table.offset, table.target.shape[1])
    return table.target - table.offset


def build_problem(target: Target, data: Data, settings: Any, earlier: Any = None) -> Problem:
    """`earlier` is the module that a warm start continues, whose scale is kept."""
    n_outputs = target.n_scores
    offset = _offset(data, n_outputs)
    deciding, reported = metrics.choose(settings.stopping_metric, settings.metrics or (), target)
    if target.tasks:
        problem = tasks.build_problem(target, data, settings, offset)
        return replace(problem, metric=deciding, reported=reported)
    (loss,), (class_weight,) = tasks.losses_and_class_weights(settings, 1)
    classifies = target.task == "classification"
    loss = "log_loss" if loss == "auto" and classifies else loss
    if isinstance(loss, str) and classifies != (loss == "log_loss"):
        raise ValueError(f"loss={loss!r} is not for {target.task}.")
    if class_weight is not None:
        factors = tasks.weigh_classes(class_weight, target, data.table)
        eval_sets = {name: table.reweighted(factors) for name, table in data.eval_sets.items()}
        data = replace(data, table=data.table.reweighted(factors), eval_sets=eval_sets)
    y = data.joined("target")
    kept = None if earlier is None else Scale(earlier.center, earlier.unit)
    link = "log" if loss in LOG_LINKED else "identity"
    if link != getattr(earlier, "link", link):
        raise ValueError(
            f"warm_start cannot continue this model with loss={loss!r}: its link differs."
        )

    objective: Objective
    start, loss_unit = None, 1.0
    if callable(loss):
        objective, scale, start = _custom(loss, target, data, offset, n_outputs, kept)
    elif classifies:
        objective, scale = log_loss(target.n_outputs), Scale.identity(n_outputs)
    elif link == "log":
        objective, scale, y, loss_unit = _log_linked(settings, data.table, y, kept)
    else:
        objective, scale, loss_unit = _additive(settings, data.table, kept)
        y = scale.standardise(y)
    y, own = y.T.contiguous(), slice(len(data.table))
    if offset is not None:
        offset = (offset / torch.where(scale.unit > 0, scale.unit, 1.0)).T.contiguous()
    if start is None:
        own_offset = None if offset is None else offset[:, own]
        start = objective.start(y[:, own].contiguous(), _start_weight(data), own_offset)
    return Problem(
        data,
        target,
        objective,
        scale,
        y,
        start,
        loss_unit,
        offset,
        link,
        deciding,
        reported,
        couples_rows(loss),
        _variance_power(settings),
    )


def _start_weight(data: Data, held_out: float = 0.01) -> Tensor:
    """The weights of the rows, for the starting score.

    Rows that only validate count next to nothing. Under a trend, a start that knew them would beat
    the first trees, and end the fit. A class that only they hold still gets a finite score.
    """
    folds, weight = data.folds[: data.n_members], data.table.weight
    if folds[0].valid is None:
        return weight
    return torch.where(
        torch.stack([fold.train for fold in folds]).any(0), weight, weight * held_out
    )


def _offset(data: Data, n_outputs: int) -> Tensor | None:
    given = [table.offset for table in data.tables if table.offset is not None]
    if given and len(given) < len(data.tables):
        raise ValueError(
            "Either the training rows and every eval_set have an offset, or none has. "
            "An eval_set with one is (X, y, weight, offset)."
        )
    for offset in given:
        links.check_offset(offset, n_outputs)
    return data.joined("offset") if given else None


def _additive(settings: Any, table: Table, kept: Scale | None) -> tuple[Objective, Scale, float]:
    """Also gives the factor that restores the target's unit to the loss."""
    loss = settings.loss
    y = _without_offset(table)
    scale = kept or Scale.of(y, table.weight)
    if loss != "squared_error" and kept is None:  # Outliers must not set a robust loss's scale.
        median, deviation = quantiles.median_and_deviation(table, y, 0)
        scale = Scale(
            *(
                torch.where(deviation > 0, *parts)
                for parts in zip((median, deviation), scale, strict=True)
            )
        )
    if table.offset is not None:  # A unit of 0 would erase the offset from raw scores.
        scale = Scale(scale.center, torch.where(scale.unit > 0, scale.unit, 1.0))
    if kept is not None and ((scale.unit == 0) & (y != scale.center)).any():
        raise ValueError("warm_start cannot continue a model whose target was constant.")
    units = scale.unit.tolist()
    linear, squared = (
        fsum(terms) / len(units) / len(units) for terms in (units, [u * u for u in units])
    )
    if loss == "squared_error":
        return regression.SquaredError(), scale, 2 * squared
    if loss == "huber":
        deltas = (scale.unit.new_tensor(settings.huber_delta) / scale.unit).clamp(1e-6, 1e30)
        return regression.Huber(deltas), scale, squared
    if loss == "quantile":
        return regression.Pinball(settings.quantile), scale, linear
    return regression.Pinball(0.5), scale, 2 * linear


def _variance_power(settings: Any) -> float:
    if settings.loss not in LOG_LINKED:
        return 0.0
    return {"poisson": 1.0, "gamma": 2.0}.get(settings.loss) or float(settings.tweedie_power)


def _log_linked(
    settings: Any, table: Table, y: Tensor, kept: Scale | None
) -> tuple[Objective, Scale, Tensor, float]:
    """Targets are divided by their mean, whose logarithm is the scale's centre."""
    loss, mean = settings.loss, Scale.of(table.target, table.weight).center
    if (y <= 0).any() if loss == "gamma" else (y < 0).any() or (mean <= 0).any():
        rule = "positive" if loss == "gamma" else "at least 0, and not all 0"
        raise ValueError(f"loss={loss!r} needs y to be {rule}, but its least is {y.amin().item()}.")
    scale = kept or Scale(log(mean), torch.ones_like(mean))
    power = _variance_power(settings)
    objective = {1.0: regression.Poisson(), 2.0: regression.Gamma()}.get(
        power
    ) or regression.Tweedie(power)
    loss_unit = 2 * fsum(exp(scale.center * (2 - power)).tolist()) / len(mean) / len(mean)
    return objective, scale, y / exp(scale.center), loss_unit


def _custom(
    loss: Any, target: Target, data: Data, offset: Tensor | None, n_outputs: int, kept: Scale | None
) -> tuple[Objective, Scale, Tensor]:
    """Also gives the start. The function is given true raw scores, so the scale has no centre."""
    table, classifies, groups = data.table, target.task == "classification", None
    if couples_rows(loss):
        groups = _whole_groups(data)
    scale = Scale.identity(n_outputs)
    is_flat = target.flat and n_outputs == 1
    objective = CustomLoss(
        loss, data.joined("keys"), groups, is_flat, classifies, scale.unit, scale.unit
    )
    own, y = objective.on(torch.arange(len(table))), table.target.T.contiguous()
    offset = None if offset is None else offset[: len(table)].T
    if classifies:
        start = log_loss(target.n_outputs).start(y, _start_weight(data), offset)
    else:  # A loss of whole groups may not be able to weigh rows, but can leave them out.
        start = own.start(y, _start_weight(data, 0.01 if groups is None else 0.0), offset)
    raw = start[:, None] + (y.new_zeros(n_outputs, len(table)) if offset is None else offset)
    own = own.with_leaf_rule(raw, y, table.weight)
    if not classifies:
        own = own.rescaled(raw, y, table.weight)
    if kept is not None and kept.center.any():
        raise ValueError("warm_start cannot continue a built-in loss with a function.")
    scale = kept or Scale(scale.center, own.unit)
    return (
        replace(own, keys=objective.keys, groups=groups, unit=scale.unit),
        scale,
        start / scale.unit,
    )


def _whole_groups(data: Data) -> Tensor:
    if not workers.alone() or any(table.groups is None for table in data.tables):
        raise ValueError(
            "This loss takes groups, so it needs one worker and groups= for the training rows. "
            "An eval_set then is (X, y, weight, offset, groups)."
        )
    groups = data.table.groups
    assert groups is not None
    for fold in data.folds:
        if torch.isin(groups[fold.train], groups[~fold.train]).any():
            raise ValueError("This loss takes groups, so inner_cv must keep each group whole.")
    return data.joined("groups")
