"""The rows of a fit's tables as each member sees them.

Only the rows that are asked for are read, since a table on the CPU may be a mapped file.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from tabdet.learning.gradient_descent import TrainingData
from tabdet.table.matrix import dense

_CELLS_PER_CHUNK = 2**17
_CELLS_PER_DEVICE_CHUNK = 2**24
_FEWEST_ROWS_PER_CHUNK = 128


class MemberRows:
    """Members share all columns but the statistics that each has learnt from its own rows."""

    def __init__(
        self,
        data: TrainingData,
        varying: Tensor,
        features: Callable[[Tensor, Tensor], Tensor] = lambda X, rows: X,
    ) -> None:
        """`features(X, rows)` turns some rows' values into a model's inputs, and `varying` says
        where `Added.varying` are among those."""
        self._tables = [dense(table.values).to(data.device) for table in data.problem.data.tables]
        if data.device.type != "cpu" and len(self._tables) > 1:  # So that no step has to wait.
            self._tables = [torch.cat(self._tables)]
        self._features, self._varying = features, varying.to(data.device)
        self._own = [own.to(data.device) for own in data.problem.data.added.by_member]

    def values(self, rows: Tensor) -> Tensor:
        """(rows, columns), float64: as the tables have them."""
        return self._read(rows, Tensor.index_select)

    def of(self, member: int, rows: Tensor) -> Tensor:
        """(rows, features), float64."""
        X = self._features(self.values(rows), rows)
        if self._own:
            self._put_own(X, member, rows[:, None].expand(-1, len(self._varying)))
        return X

    def cells(self, member: int, rows: Tensor) -> Tensor:
        """As `of` without `features`, for `rows` (rows, columns) that give each cell its row."""
        X = self._read(rows, Tensor.gather)
        if self._own:
            self._put_own(X, member, rows[:, self._varying])
        return X

    def _read(self, rows: Tensor, take: Callable[[Tensor, int, Tensor], Tensor]) -> Tensor:
        first, *others = self._tables
        if not others or not (rows >= len(first)).any():
            return take(first, 0, rows).double()
        X, start = take(first, 0, rows.clamp(max=len(first) - 1)).double(), len(first)
        for table in others:
            if (is_later := (rows >= start).view(len(rows), -1)).any():
                X = torch.where(
                    is_later, take(table, 0, (rows - start).clamp(0, len(table) - 1)), X
                )
            start += len(table)
        return X

    def _put_own(self, X: Tensor, member: int, rows: Tensor) -> None:
        own = self._own[member]  # It covers the training table only.
        found = own.gather(0, rows.clamp(max=len(own) - 1))
        X[:, self._varying] = torch.where(rows < len(own), found, X[:, self._varying])


def rows_per_chunk(width: int, device: torch.device) -> int:
    """For work that takes `width` numbers for each row. All workers get the same answer."""
    n_cells = _CELLS_PER_CHUNK if device.type == "cpu" else _CELLS_PER_DEVICE_CHUNK
    return max(_FEWEST_ROWS_PER_CHUNK, n_cells // width)


def in_chunks(function: Callable[[Tensor], Tensor], rows: Tensor, width: int, dim: int) -> Tensor:
    """`function(rows)`, if its result has an entry along `dim` for each row by itself."""
    step = rows_per_chunk(width, rows.device)
    first = function(rows[:step])
    if len(rows) <= step:
        return first
    result = first.new_empty(*first.shape[:dim], len(rows), *first.shape[dim + 1 :])
    for at, (part, out) in enumerate(zip(rows.split(step), result.split(step, dim), strict=True)):
        out.copy_(function(part) if at else first)
    return result
