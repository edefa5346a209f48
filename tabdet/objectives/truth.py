"""What a metric is, and what it compares predictions with."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.table.table import Table

Score = Callable[[Tensor], float]  # of predictions (targets or classes, rows)
LOWER, HIGHER, UNKNOWN = 1, -1, 0  # which scores are better: a `Metric.sign`


class Metric(NamedTuple):
    name: str
    on: Callable[[Truth], Score]  # It does what needs no predictions, once for all rounds.
    sign: int  # LOWER, HIGHER or UNKNOWN. A score times its sign is to be minimised.
    takes_groups: bool = False


class Truth(NamedTuple):
    """Some of one worker's rows."""

    y: Tensor  # (targets, rows), as given. With several columns, a missing cell is NaN.
    weight: Tensor  # (rows,)
    groups: Tensor | None  # (rows,), hashes
    keys: Callable[[], Tensor]  # (rows,), on the CPU. Every worker must call it, or none.

    @classmethod
    def of(
        cls, table: Table, rows: Tensor | slice = slice(None), device: torch.device | str = "cpu"
    ) -> Truth:
        y, weight = table.target.T[:, rows].to(device), table.weight[rows].to(device)
        groups = None if table.groups is None else table.groups[rows].to(device)
        return cls(y, weight, groups, lambda: table.keys[rows])

    def known_in(self, column: int) -> tuple[Truth, Tensor | slice]:
        """That column alone, on the rows where it is not missing, and which rows those are."""
        y = self.y[column, None]
        if not y.isnan().any():
            return self._replace(y=y), slice(None)
        rows = (y[0] == y[0]).nonzero()[:, 0]
        groups = None if self.groups is None else self.groups[rows]
        return Truth(y[:, rows], self.weight[rows], groups, lambda: self.keys()[rows.cpu()]), rows
