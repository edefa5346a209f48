"""Losses on watched rows, and each member's decision to stop. Exact sums decide."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import inf, isnan
from typing import NamedTuple

from torch import Tensor

from tabdet.exact.sums import scalar_total_over_rows
from tabdet.objectives.base import Objective


class Watched(NamedTuple):
    rows: Tensor
    y: Tensor  # (targets, rows)
    weight: Tensor
    total_weight: float

    @classmethod
    def at(cls, rows: Tensor, y: Tensor, weight: Tensor) -> Watched:
        return cls(
            rows, y[:, rows].contiguous(), weight[rows], scalar_total_over_rows(weight[rows])
        )


class Progress:
    """One member's course, in rounds or epochs."""

    def __init__(
        self, watched: Mapping[str, Watched], decider: str | None, patience: int | None, limit: int
    ) -> None:
        self.watched, self._limit = watched, limit
        self._decider, self._patience = decider if patience else None, patience or inf
        self.n_done = self.n_best = 0
        self._best_loss = inf
        self.losses: dict[str, float] = {}
        self.raw: dict[str, Tensor] = {}

    @property
    def is_active(self) -> bool:
        return self.n_done < self._limit and self.n_done - self.n_best < self._patience

    def record(self, objective: Objective, raw_of: Callable[[Tensor], Tensor]) -> bool:
        """Close a round or epoch, and say whether its state is the one to keep.

        `raw_of(rows)` gives the member's raw scores (outputs, rows).
        """
        for name, watched in self.watched.items():
            self.raw[name] = raw_of(watched.rows).contiguous()
            losses = objective.losses(self.raw[name], watched.y, watched.weight)
            self.losses[name] = scalar_total_over_rows(losses) / watched.total_weight
        if any(map(isnan, self.losses.values())):
            raise FloatingPointError("The loss has diverged: try a lower learning_rate.")
        self.n_done += 1
        loss = inf if self._decider is None else self.losses[self._decider]
        if loss < self._best_loss or self._best_loss == inf:
            self.n_best, self._best_loss = self.n_done, loss
        return self.n_best == self.n_done


def mean_losses(members: Sequence[Progress]) -> dict[str, float]:
    recorded = [member.losses for member in members if member.losses]
    names = recorded[0] if recorded else {}
    return {name: sum(losses[name] for losses in recorded) / len(recorded) for name in names}
