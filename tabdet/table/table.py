"""Rows as the user gave them, and the encoded table that models train on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.parallel import workers
from tabdet.parallel.row_sums import scalar_total_over_rows
from tabdet.table.matrix import Values
from tabdet.table.schema import Texts


class Rows(NamedTuple):
    """Data as the user gave it."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None


def _no_texts(column: int) -> Texts:
    raise LookupError("This table was not read from a user's rows.")


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of positive weight, on the CPU."""

    values: Values  # (rows, columns), float32 or float64; a category is its level's index
    target: Tensor  # (rows, targets), float64; a class is its index; no columns if unlabelled
    weight: Tensor  # (rows,), float64, with a mean near 1
    offset: Tensor | None  # (rows, outputs), float64: added to raw scores
    groups: Tensor | None  # (rows,), int64
    kept: np.ndarray | None  # which of the user's rows these are, if not all
    _keys: Callable[[], Tensor]
    _originals: Callable[[], Tensor]
    texts: Callable[[int], Texts] = _no_texts  # reads a column again, as it is written

    def __len__(self) -> int:
        return len(self.values)

    @property
    def keys(self) -> Tensor:
        """(rows,), int64. Computed on first use."""
        return self._keys()

    @property
    def units(self) -> Tensor:
        """(rows,), int64: equal for rows that validation keeps together: a group, or copies."""
        return self.originals if self.groups is None else self.groups

    @property
    def originals(self) -> Tensor:
        """(rows,), int64: equal for copies, whatever their groups."""
        return self._originals()

    def target_without_offset(self) -> Tensor:
        return self.target if self.offset is None else self.target - self.offset

    def forget_keys(self) -> None:
        """Free the memory of `keys` and `originals`. The next use computes them again."""
        for each in (self._keys, self._originals):
            if hasattr(each, "cache_clear"):
                each.cache_clear()

    def digest(self, among: Tensor | None = None) -> str:
        """A 64-bit hash of the rows that does not depend on their order."""
        keys = (self.keys if among is None else self.keys[among]).numpy()
        own = divmod(int(keys.view(np.uint64).sum()), 2**32)  # That sum wraps around.
        halves = workers.total(torch.tensor(own))
        high, low = halves.tolist()
        return f"{((high << 32) + low) % 2**64:016x}"

    def reweighted(self, class_weights: Tensor) -> Table:
        weight = self.weight * class_weights[self.target[:, 0].long()]
        return replace(self, weight=mean_one(weight))

    def sample(self, source: int, size: int, among: Tensor | None = None) -> Tensor:
        """Indices of about `size` rows over all workers, or of all if there are no more."""
        among = torch.ones(len(self), dtype=torch.bool) if among is None else among
        n_rows = workers.count(int(among.count_nonzero()))
        if n_rows > size:
            among = among & rng.choose(source, self.keys, size / n_rows)
        return among.nonzero()[:, 0]

    def sample_groups(self, source: int, size: int, among: Tensor | None = None) -> Tensor:
        """As `sample`, with all of a group's rows or none, and at least half of `size`."""
        by_group = replace(self, _keys=lambda: self.units)
        n_rows = workers.count(len(self) if among is None else int(among.count_nonzero()))
        least = min(size, n_rows)
        while 2 * workers.count(len(rows := by_group.sample(source, size, among))) < least:
            size *= 2  # A draw falls short if the groups are few and large.
        return rows


def mean_one(weight: Tensor) -> Tensor:
    """Rescale, so that penalties mean the same whatever unit the weights are in."""
    weight = torch.from_numpy(weight.numpy() / workers.highest(weight[:, None]).numpy())
    return weight.mul_(workers.count(len(weight)) / scalar_total_over_rows(weight))
