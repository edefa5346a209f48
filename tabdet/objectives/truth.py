"""What a metric compares predictions with."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.table.table import Table


class Truth(NamedTuple):
    """Some of one worker's rows."""

    y: Tensor  # (targets, rows), as given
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
