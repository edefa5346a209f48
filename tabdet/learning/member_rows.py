"""The rows of a fit's tables as each member sees them.

Only the rows that are asked for are read, since a table on the CPU may be a mapped file.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from tabdet.exact.scatters import put_at
from tabdet.exact.transfers import sent
from tabdet.learning.gradient_descent import TrainingData
from tabdet.table.matrix import dense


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
        self._own: Sequence[Tensor] | Tensor = data.problem.data.added.by_member
        if data.device.type != "cpu" and self._own:  # So that one operation reads for all members.
            self._own = torch.stack(list(self._own)).to(data.device)

    def values(self, rows: Tensor) -> Tensor:
        """(rows, columns), float64: as the tables have them."""
        return self._read(rows, Tensor.index_select)

    def of(self, members: Sequence[int], rows: Tensor) -> Tensor:
        """(members, rows, features), float64, for `rows` (members, rows)."""
        flat = rows.flatten()
        X = self._features(self.values(flat), flat).unflatten(0, rows.shape)
        if len(self._own):
            self._put_own(X, members, rows[..., None].expand(-1, -1, len(self._varying)))
        return X

    def cells(self, members: Sequence[int], rows: Tensor) -> Tensor:
        """As `of` without `features`, for `rows` (members, rows, columns) that give each cell its
        row."""
        X = self._read(rows.flatten(0, 1), Tensor.gather).view(rows.shape)
        if len(self._own):
            self._put_own(X, members, rows[..., self._varying])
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

    def _put_own(self, X: Tensor, members: Sequence[int], rows: Tensor) -> None:
        own, n_rows = self._own, len(self._own[0])  # It covers the training table only.
        at = rows.clamp(max=n_rows - 1)
        if isinstance(own, Tensor):
            first = sent(torch.tensor(members, device="cpu") * n_rows, X.device)[:, None, None]
            found = own.flatten(0, 1).gather(0, (first + at).flatten(0, 1)).view(at.shape)
        else:
            found = torch.stack([own[m].gather(0, i) for m, i in zip(members, at, strict=True)])
        found = torch.where(rows < n_rows, found, X[..., self._varying])
        put_at(X, (..., self._varying), found)
