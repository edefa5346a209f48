"""Class weights, and the `Problem` of several classifications at once."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tabdet.exact.elementary import exp
from tabdet.objectives.classification import log_loss, log_priors
from tabdet.objectives.composite import Composite, Part
from tabdet.objectives.custom import CustomLoss, couples_rows
from tabdet.objectives.problem import Data, Problem
from tabdet.objectives.scale import Scale
from tabdet.parallel.row_sums import mean_over_rows
from tabdet.table.cells import canonical_text, show
from tabdet.table.table import Table
from tabdet.table.target import Target


def weigh_classes(choice: Any, target: Target, table: Table) -> Tensor:
    """(classes,), from `class_weight`."""
    texts = target.class_texts()
    if choice == "balanced":
        return exp(-log_priors(table.target.T, table.weight, len(texts)))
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


def build_problem(target: Target, data: Data, settings: Any, offset: Tensor | None) -> Problem:
    """The loss is the mean of the tasks'. `offset` is (rows, raw scores)."""
    n_tasks, plain, parts = len(target.tasks), [], []
    choices = zip(target.tasks, *losses_and_class_weights(settings, n_tasks), strict=True)
    for column, (task, loss, class_weight) in enumerate(choices):
        factors = torch.ones(task.n_outputs, dtype=torch.float64)
        if class_weight is not None:
            table = replace(data.table, target=data.table.target[:, column, None])
            factors = weigh_classes(class_weight, task, table)
            factors = factors / mean_over_rows(factors[table.target.long()], table.weight)
        plain.append(Part(log_loss(task.n_outputs), task.n_scores, 1, factors * (1 / n_tasks)))
        parts.append(_with_function(plain[-1], loss, data) if callable(loss) else plain[-1])
    y, own = data.joined("target").T.contiguous(), slice(len(data.table))
    offset = None if offset is None else offset.T.contiguous()
    # As for one task, a function starts where log loss would.
    start = Composite(plain).start(
        y[:, own].contiguous(), data.table.weight, None if offset is None else offset[:, own]
    )
    scale = Scale.identity(target.n_scores)
    return Problem(data, target, Composite(parts), scale, y, start, offset=offset)


def _with_function(part: Part, loss: Any, data: Data) -> Part:
    if couples_rows(loss):
        raise ValueError("With several tasks, a loss cannot take groups.")
    ones, keys = Scale.identity(part.n_scores).unit, data.joined("keys")
    return part._replace(objective=CustomLoss(loss, keys, None, len(ones) == 1, True, ones, ones))
