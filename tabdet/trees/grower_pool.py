"""Growers that take one tree at a time, run side by side in threads."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from tabdet.parallel import threads
from tabdet.trees.grower import BinnedRows, Grown, Task
from tabdet.trees.kernel_grower import KernelGrower
from tabdet.trees.sparse_grower import SparseGrower, SparseRows


class GrowerPool:
    def __init__(self, versions: Sequence[BinnedRows | SparseRows]) -> None:
        self._versions = versions
        # Threads take these and put them back, so there are only as many as run at once.
        self._idle: list[list[KernelGrower | SparseGrower]] = [[] for _ in versions]

    def grow_all(self, tasks: Sequence[Task]) -> list[Grown]:
        """See `TorchGrower.grow_all`."""
        return threads.each(self._grow, tasks, torch.device("cpu"))

    def _grow(self, task: Task) -> Grown:
        try:
            grower = self._idle[task.version].pop()
        except IndexError:
            rows = self._versions[task.version]
            grower = SparseGrower(rows) if isinstance(rows, SparseRows) else KernelGrower(rows)
        tree = grower.grow(task.derivatives, task.trains, task.growth, task.raw)
        grown = Grown(tree, grower.leaves() if task.wants_leaves else None)
        self._idle[task.version].append(grower)
        return grown
