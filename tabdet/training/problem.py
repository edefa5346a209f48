"""From encoded tables to what every family trains on: a loss, scaled targets and watched rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tabdet.exact import streams
from tabdet.objectives.base import Objective
from tabdet.objectives.classification import log_loss
from tabdet.objectives.regression import SquaredError
from tabdet.objectives.scale import Scale
from tabdet.table.folds import Fold
from tabdet.table.table import Table
from tabdet.table.target import Target
from tabdet.training.monitor import Watched

_WATCHED_TRAINING_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Data:
    """Rows are numbered through the training table, and on through the evaluation sets."""

    table: Table
    eval_sets: Mapping[str, Table]
    folds: list[Fold]

    @property
    def tables(self) -> list[Table]:
        return [self.table, *self.eval_sets.values()]

    @property
    def decider(self) -> str | None:
        """The name of the rows on which members stop early."""
        if self.eval_sets:
            return list(self.eval_sets)[-1]
        return None if self.folds[0].valid is None else "valid"

    def joined(self, part: str) -> Tensor:
        """One attribute of all tables."""
        parts = [getattr(table, part) for table in self.tables]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def watched(self, y: Tensor, seed: int) -> list[dict[str, Watched]]:
        """For each member, the rows whose loss is recorded, on the device of `y`."""
        weight = self.joined("weight").to(y.device)

        def at(rows: Tensor) -> Watched:
            return Watched.at(rows.to(y.device), y, weight)

        shared, start = {}, len(self.table)
        for name, table in self.eval_sets.items():
            shared[name] = at(torch.arange(start, start + len(table)))
            start += len(table)
        source, result = streams.stream(seed, "watched"), []
        for fold in self.folds:
            own = {"train": at(self.table.sample(source, _WATCHED_TRAINING_ROWS, fold.train))}
            if fold.valid is not None:
                own["valid"] = at(fold.valid.nonzero()[:, 0])
            result.append(own | shared)
        return result


@dataclass(frozen=True, eq=False)
class Problem:
    objective: Objective
    scale: Scale
    y: Tensor  # (targets, all rows), scaled
    start: Tensor  # (outputs,): the best constant raw score
    loss_unit: float  # turns the objective's loss into the one that is reported


def supervised(target: Target, data: Data, earlier: Any) -> Problem:
    """`earlier` is the module that a warm start continues, whose scale is kept, or None."""
    table, y = data.table, data.joined("target")
    if target.task == "classification":
        objective, scale, loss_unit = log_loss(target.n_outputs), Scale.identity(1), 1.0
    else:
        objective = SquaredError()
        scale = (
            Scale(earlier.center, earlier.unit) if earlier else Scale.of(table.target, table.weight)
        )
        if ((scale.unit == 0) & (table.target != scale.center)).any():
            raise ValueError("warm_start cannot continue a model whose target was constant.")
        y = scale.standardise(y)
        units = scale.unit.tolist()
        loss_unit = 2 * sum(unit * unit for unit in units) / len(units) / len(units)
    y = y.T.contiguous()
    return Problem(
        objective, scale, y, objective.start(y[:, : len(table)], table.weight), loss_unit
    )
