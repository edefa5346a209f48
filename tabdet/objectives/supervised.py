"""From a choice of loss, by name or as a function, to a `Problem`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tabdet.objectives import gaps, links, losses, metrics, tasks
from tabdet.objectives.base import Objective
from tabdet.objectives.classification import log_loss
from tabdet.objectives.custom import CustomLoss
from tabdet.objectives.losses import Built, Loss
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.scale import Scale
from tabdet.objectives.signatures import couples_rows
from tabdet.parallel import workers
from tabdet.table.eval_sets import check_score_names
from tabdet.table.target import RANKING, Target


def build(target: Any, data: Data, settings: Any, earlier: Any = None) -> tuple[Problem, Any]:
    """Also resolves the loss's settings. A warm start keeps the scale of its `earlier` module."""
    offset = _offset(data, target.n_scores)
    settings = losses.resolve(settings, target, data.table)
    loss = losses.entry(settings.loss, target)
    if target.tasks:
        problem = tasks.build_problem(target, data, settings, offset, _start_weight(data))
    else:
        problem = _one_task(target, data, settings, loss, offset, earlier)
    deciding, reported = metrics.choose(settings, target, data.table)
    check_score_names(data.eval_sets, ["loss", *(metric.name for metric in reported)])
    has_spread = loss.has_spread and getattr(settings, "spread", True)
    problem = replace(problem, metric=deciding, reported=reported, has_spread=has_spread)
    return replace(problem, usual=metrics.usual(target, loss.metrics, settings)), settings


def needs_whole_groups(loss: Any, target: Target) -> bool:
    return target.task == RANKING or couples_rows(loss)


def _one_task(
    target: Target, data: Data, settings: Any, loss: Loss, offset: Tensor | None, earlier: Any
) -> Problem:
    (choice,), (class_weight,) = tasks.losses_and_class_weights(settings, 1)
    if class_weight is not None:
        factors = tasks.weigh_classes(class_weight, target, data.table)
        eval_sets = {name: table.reweighted(factors) for name, table in data.eval_sets.items()}
        data = replace(data, table=data.table.reweighted(factors), eval_sets=eval_sets)
    if loss.link != getattr(earlier, "link", loss.link):
        raise ValueError(
            f"warm_start cannot continue this model with loss={choice!r}: its link differs."
        )
    kept = None if earlier is None else Scale(earlier.center, earlier.unit)
    if callable(choice):
        objective, scale, start = _custom(choice, target, data, offset, target.n_scores, kept)
        built = Built(objective, scale, data.joined("target"))
    else:
        built, start = loss.build(settings, target, data, kept), None
    y, scale, own = built.y.T.contiguous(), built.scale, slice(len(data.table))
    if offset is not None:
        offset = (offset / torch.where(scale.unit > 0, scale.unit, 1.0)).T.contiguous()
    if start is None:
        own_offset = None if offset is None else offset[:, own]
        start = built.objective.start(y[:, own].contiguous(), _start_weight(data), own_offset)
    problem = Problem(data, target, built.objective, scale, y, start, built.unit, offset, loss.link)
    is_coupled = needs_whole_groups(choice, target)
    return replace(problem, couples_rows=is_coupled, variance_power=built.variance_power)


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


def _custom(
    loss: Any, target: Target, data: Data, offset: Tensor | None, n_outputs: int, kept: Scale | None
) -> tuple[Objective, Scale, Tensor]:
    """Also gives the start. The function is given true raw scores, so the scale has no centre."""
    table, classifies, groups = data.table, target.is_classification, None
    if gaps.are_in(data.joined("target")):
        raise ValueError(
            "y has missing values, which a regression loss that is a function cannot skip: it "
            "takes all of a row's targets at once. Use a built-in loss, or a model for each target."
        )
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
    objective = replace(own, keys=objective.keys, groups=groups, unit=scale.unit)
    return objective, scale, start / scale.unit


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
