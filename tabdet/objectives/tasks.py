"""Class weights, and the `Problem` of several classifications at once."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tabdet.exact.elementary import exp, log
from tabdet.objectives.base import Objective
from tabdet.objectives.classification import LEAST_SHARE, BinaryLogLoss, log_loss, log_priors
from tabdet.objectives.composite import Composite, Part
from tabdet.objectives.custom import CustomLoss
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.scale import Scale
from tabdet.objectives.signatures import couples_rows
from tabdet.parallel.row_sums import mean_over_rows
from tabdet.table.cells import canonical_text, show
from tabdet.table.table import Table
from tabdet.table.target import Target


def weigh_classes(choice: Any, target: Target, table: Table) -> Tensor:
    """(classes,), from `class_weight`."""
    texts = target.class_texts()
    if choice == "balanced":
        priors = log_priors(table.target.T, table.weight, len(texts))
        # A class without rows must not outweigh all others where an eval_set has one.
        return torch.where(priors > log(LEAST_SHARE), exp(-priors), 1.0)
    given = {canonical_text(label): float(weight) for label, weight in choice.items()}
    # A fold may lack a class, so a stray name is an error only if some class is left unnamed.
    if (strays := sorted(set(given) - set(texts))) and set(texts) - set(given):
        raise ValueError(f"class_weight names {show(strays)}, but the classes are {show(texts)}.")
    return table.weight.new_tensor([given.get(text, 1.0) for text in texts])


def losses_and_class_weights(settings: Any, n_tasks: int) -> list[list[Any]]:
    """Each of the two settings, with an entry for each task."""
    found = []
    for name in ("loss", "class_weight"):
        value = getattr(settings, name, None)
        found.append(list(value) if isinstance(value, list | tuple) else [value] * n_tasks)
        if len(found[-1]) != n_tasks:
            raise ValueError(f"{name} has {len(found[-1])} entries, but y has {n_tasks} column(s).")
    return found


def build_problem(
    target: Target, data: Data, settings: Any, offset: Tensor | None, start_weight: Tensor
) -> Problem:
    """The loss is the sum of the tasks', so that each meets a tree's penalties as if it were
    alone. Their mean is reported. `offset` is (rows, raw scores)."""
    n_tasks = len(target.tasks)
    losses, class_weights = losses_and_class_weights(settings, n_tasks)
    parts = [
        Part(log_loss(task.n_outputs), task.n_scores, 1, _factors(choice, task, data.table, at))
        for at, (task, choice) in enumerate(zip(target.tasks, class_weights, strict=True))
    ]
    objective: Objective = Composite(parts, n_tasks)
    if all(task.n_outputs == 2 for task in target.tasks) and not any(class_weights):
        objective = BinaryLogLoss(n_tasks)  # It is the same, in one pass.
    y, own = data.joined("target").T.contiguous(), slice(len(data.table))
    offset = None if offset is None else offset.T.contiguous()
    # As for one task, a function starts where log loss would.
    own_offset = None if offset is None else offset[:, own]
    start = objective.start(y[:, own].contiguous(), start_weight, own_offset)
    if any(map(callable, losses)):
        starts = start.split([part.n_scores for part in parts])
        for at in [at for at, loss in enumerate(losses) if callable(loss)]:
            parts[at] = _with_function(parts[at], losses[at], data, at, starts[at])
        objective = Composite(parts, n_tasks)
    scale = Scale.identity(target.n_scores)
    return Problem(data, target, objective, scale, y, start, 1 / n_tasks, offset)


def _factors(class_weight: Any, task: Target, table: Table, at: int) -> Tensor:
    """(classes,), with a mean of 1 over the rows that have a label in this column."""
    if class_weight is None:
        return torch.ones(task.n_outputs, dtype=torch.float64)
    labels = table.target[:, at, None]
    factors = weigh_classes(class_weight, task, replace(table, target=labels))
    known = ~labels[:, 0].isnan()
    return factors / mean_over_rows(factors[labels[known].long()], table.weight[known])


def _with_function(part: Part, loss: Any, data: Data, at: int, start: Tensor) -> Part:
    if couples_rows(loss):
        raise ValueError("With several tasks, a loss cannot take groups.")
    ones, table = Scale.identity(part.n_scores).unit, data.table
    own = CustomLoss(loss, table.keys, None, len(ones) == 1, True, ones, ones)
    labels = table.target[None, :, at]
    weight = table.weight * ~labels[0].isnan()
    own = own.with_leaf_rule(start[:, None].repeat(1, len(table)), labels, weight)
    return part._replace(objective=replace(own, keys=data.joined("keys")))
