"""What every family trains on: tables, folds, a loss and scaled targets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tabdet.objectives import links
from tabdet.objectives.base import Objective
from tabdet.objectives.metrics import Metric
from tabdet.objectives.scale import Scale
from tabdet.table.folds import Fold
from tabdet.table.table import Table
from tabdet.table.target import Target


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


@dataclass(frozen=True, eq=False)
class Problem:
    """A model learns scaled raw scores. True ones are `scale.center + scale.unit * scaled`."""

    data: Data
    target: Target | None
    objective: Objective
    scale: Scale
    y: Tensor  # (targets, all rows), scaled
    start: Tensor  # (outputs,): the best constant scaled score
    loss_unit: float = 1.0  # turns the objective's loss into the one that is reported
    offset: Tensor | None = None  # (outputs, all rows), scaled
    link: str = "identity"
    metric: Metric | None = None  # decides early stops, instead of the loss
    reported: tuple[Metric, ...] = ()  # all metrics that are recorded
    couples_rows: bool = False
    variance_power: float = 0.0  # the power of the mean that the loss takes the variance to follow

    @property
    def deciding_score(self) -> str:
        """Its name in the history."""
        return f"{self.data.decider or 'train'}_{self.metric.name if self.metric else 'loss'}"

    def predictions(self, scaled: Tensor) -> Tensor:
        assert self.target is not None
        center, unit = (part.to(scaled.device)[:, None] for part in self.scale)
        return links.predictions(center + unit * scaled, self.target, self.link)

    def with_members(self, n_members: int) -> Problem:
        return replace(self, data=replace(self.data, folds=self.data.folds[:n_members]))
