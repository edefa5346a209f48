"""The encoded table that models train on, and the encoding that leads to it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.exact import streams, sums, workers
from tabdet.exact.fingerprint import digest
from tabdet.table.columns import count_rows
from tabdet.table.keys import row_keys
from tabdet.table.rows import read_groups, read_weights
from tabdet.table.schema import Schema
from tabdet.table.target import Target


class Rows(NamedTuple):
    """Data as the user gave it."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    groups: Any = None


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of positive weight, on the CPU."""

    values: Tensor  # (rows, columns), float32 or float64; a category is its level's index
    target: Tensor  # (rows, targets), float64; a class is its index; no columns if unlabelled
    weight: Tensor  # (rows,), float64, with a mean near 1
    groups: Tensor | None  # (rows,), int64
    kept: np.ndarray | None  # which of the user's rows these are, if not all

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def keys(self) -> Tensor:
        return row_keys(self.values, self.target, self.weight, self.groups)

    def sample(self, source: int, size: int, among: Tensor | None = None) -> Tensor:
        """Indices of about `size` rows over all workers, or of all if there are no more."""
        among = torch.ones(len(self), dtype=torch.bool) if among is None else among
        n_rows = workers.count(int(among.count_nonzero()))
        if n_rows > size:
            among = among & streams.choose(source, self.keys, size / n_rows)
        return among.nonzero()[:, 0]


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a fit read its columns and its target. Later data is read the same way."""

    schema: Schema
    target: Target | None

    def read(self, rows: Rows, owner: str, *, allow_extra: bool = True) -> Table:
        n_rows, weight, keep = _weigh(rows)
        values = self.schema.encode(rows.X, keep, owner=owner, allow_extra=allow_extra)
        y = None if self.target is None else self.target.encode(rows.y, n_rows, keep)
        return _assemble(values, y, weight, read_groups(rows.groups, n_rows, keep), keep)

    def fingerprint(self, module: nn.Module) -> str:
        """A hash of all that `module` and this encoding have learnt. Column names are no part."""
        classes = [] if self.target is None else self.target.class_texts()
        description = [self.schema.kinds, self.schema.levels, classes, module.structure]
        return digest(description, module.state_dict())


def learn_encoding(
    rows: Rows,
    task: str | None,
    categorical_features: Any = None,
    pretrained_schema: Schema | None = None,
) -> tuple[Encoding, Table]:
    """`task` is "classification", "regression", or None to leave `y` unread."""
    n_rows, weight, keep = _weigh(rows)
    if pretrained_schema is None:
        schema, values = Schema.infer(rows.X, keep, categorical_features)
    else:
        schema = pretrained_schema
        values = schema.encode(rows.X, keep, owner="the pretrainer", allow_extra=False)
    target, y = (None, None) if task is None else Target.infer(rows.y, task, n_rows, keep)
    groups = read_groups(rows.groups, n_rows, keep)
    return Encoding(schema, target), _assemble(values, y, weight, groups, keep)


def check_target(rows: Rows, task: str) -> None:
    n_rows, _, keep = _weigh(rows)
    Target.infer(rows.y, task, n_rows, keep)


def _weigh(rows: Rows) -> tuple[int, np.ndarray | None, np.ndarray | None]:
    """The number of rows, their weights, and a mask if some have none."""
    n_rows = count_rows(rows.X)
    weight = read_weights(rows.sample_weight, n_rows)
    if weight is None or weight.all():
        return n_rows, weight, None
    return n_rows, weight[weight > 0], weight > 0


def _assemble(
    values: np.ndarray,
    y: np.ndarray | None,
    weight: np.ndarray | None,
    groups: np.ndarray | None,
    keep: np.ndarray | None,
) -> Table:
    n_rows = len(values)
    return Table(
        values=torch.from_numpy(values),
        target=_tensor(np.empty((n_rows, 0)) if y is None else y),
        weight=_tensor(np.ones(n_rows)) if weight is None else _mean_one(_tensor(weight)),
        groups=None if groups is None else _tensor(groups),
        kept=keep,
    )


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _mean_one(weight: Tensor) -> Tensor:
    """Rescale, so that penalties mean the same whatever unit the weights are in."""
    weight = weight / workers.largest(weight.amax(0, keepdim=True))
    return weight.mul_(workers.count(len(weight)) / sums.scalar_total_over_rows(weight))
