"""The rows of a fit's tables as each member sees them."""

from __future__ import annotations

import torch
from torch import Tensor

from tabdet.learning.gradient_descent import TrainingData


class MemberRows:
    """Members share all columns but the statistics that each has learnt from its own rows."""

    def __init__(self, X: Tensor, data: TrainingData, varying: Tensor) -> None:
        """X is (all rows, any), and `varying` says where `Added.varying` are among its columns."""
        self._X, self._varying = X.to(data.device), varying.to(data.device)
        self._own = [
            torch.cat([own, X[len(own) :, varying]]).to(data.device)
            for own in data.problem.data.added.by_member
        ]

    def of(self, member: int, rows: Tensor) -> Tensor:
        """(rows, columns), float64."""
        X = self._X.index_select(0, rows).double()
        if self._own:
            X[:, self._varying] = self._own[member].index_select(0, rows)
        return X

    def cells(self, member: int, rows: Tensor) -> Tensor:
        """As `of`, for `rows` (rows, columns) that give each cell a row of its own."""
        X = self._X.gather(0, rows).double()
        if self._own:
            X[:, self._varying] = self._own[member].gather(0, rows[:, self._varying])
        return X
