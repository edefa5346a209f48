"""What every family trains on: tables, folds, a loss and scaled targets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tabdet.exact.primitives import clamp
from tabdet.objectives import gaps, links
from tabdet.objectives.base import Objective
from tabdet.objectives.metrics import Metric
from tabdet.objectives.scale import Scale
from tabdet.table.folds import Fold
from tabdet.table.matrix import Values
from tabdet.table.table import Table
from tabdet.table.target import Target

_ROWS_PER_CHUNK = 2**18
_LEAST_REACH = 8.0
_MOST_REACH = 1e9  # A robust loss ignores wilder targets, which must not coarsen the leaves.


class Added(NamedTuple):
    """The derived columns that follow those of X in a fit's tables."""

    sources: tuple[tuple[int, ...], ...] = ()  # for each, the columns of X that it is made from
    n_of_text: int = 0  # They come first.
    # Statistics differ by member. The training table has them as they are in validation.
    varying: tuple[int, ...] = ()
    by_member: tuple[Tensor, ...] = ()  # for each fold, (training table's rows, varying columns)


@dataclass(frozen=True, eq=False)
class Data:
    """Rows are numbered through the training table, and on through the evaluation sets."""

    table: Table
    eval_sets: Mapping[str, Table]
    folds: list[Fold]
    # With this, the first half of the folds only validate. Each has a twin in the second half that
    # trains on all rows for just as long, and those are the model's members.
    refits: bool = False
    time: int | None = None  # the column that orders the rows
    added: Added = Added()

    @property
    def n_columns(self) -> int:
        """Of X."""
        return self.table.values.shape[1] - len(self.added.sources)

    @property
    def sources(self) -> list[tuple[int, ...]]:
        """For each column of the tables, the columns of X that it is made from."""
        return [*((at,) for at in range(self.n_columns)), *self.added.sources]

    @property
    def inputs(self) -> Values:
        """The training rows as a finished model takes them."""
        return self.table.values[:, : self.n_columns + self.added.n_of_text]

    @property
    def n_members(self) -> int:
        return len(self.folds) // (1 + self.refits)

    @property
    def members_share_validation(self) -> bool:
        return bool(self.eval_sets) or self.refits

    @property
    def tables(self) -> list[Table]:
        return [self.table, *self.eval_sets.values()]

    @property
    def stop_set(self) -> str | None:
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
    usual: Sequence[Metric] = ()  # the loss's own, which are computed only for reports
    has_spread: bool = False
    couples_rows: bool = False
    variance_power: float = 0.0  # the power of the mean that the loss takes the variance to follow

    @property
    def deciding_score(self) -> str:
        """Its name in the history."""
        return f"{self.data.stop_set or 'train'}_{self.metric.name if self.metric else 'loss'}"

    def unscaled(self, scaled: Tensor) -> Tensor:
        """The true raw scores, (outputs, rows)."""
        center, unit = (part.to(scaled.device)[:, None] for part in self.scale)
        return center + unit * scaled

    def scaled(self, raw: Tensor) -> Tensor:
        return (
            Scale(*(part.to(raw.device) for part in self.scale)).standardise(raw.T).T.contiguous()
        )

    def predictions(self, scaled: Tensor) -> Tensor:
        assert self.target is not None
        return links.predictions(self.unscaled(scaled), self.target, self.link)

    def predictions_by(self, model: nn.Module, rows: Tensor | slice = slice(None)) -> Tensor:
        """(rows, targets): a finished regressor's, for these rows of the training table."""
        assert self.target is not None
        table = self.data.table
        with torch.no_grad():
            inputs = self.data.inputs[rows]
            starts = range(0, len(inputs), _ROWS_PER_CHUNK)
            parts = (inputs[start : start + _ROWS_PER_CHUNK] for start in starts)
            raw = torch.cat([self.start.new_empty(0, len(self.start)), *map(model, parts)])
        raw = raw if table.offset is None else raw + table.offset[rows]
        return links.predictions(raw.T, self.target, self.link).T

    def with_members(self, n_members: int) -> Problem:
        """For a run that only needs their validation scores."""
        folds = self.data.folds[: min(n_members, self.data.n_members)]
        added = self.data.added._replace(by_member=self.data.added.by_member[: len(folds)])
        return replace(self, data=replace(self.data, folds=folds, refits=False, added=added))

    def reach(self) -> float:
        """How far from the start a scaled raw score may need to go."""
        far = 0.0
        if self.link == "identity" and self.target and self.target.is_regression:
            y = self.data.table.target_without_offset()
            far = (self.scale.standardise(gaps.ends(y)) - self.start).abs().amax().item()
        return clamp(far, _LEAST_REACH, _MOST_REACH)
