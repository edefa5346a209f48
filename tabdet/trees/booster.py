"""Boosting rounds: from a member's raw scores to its next trees."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from math import isfinite

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import streams, threads, workers
from tabdet.exact.compiler import use_kernels
from tabdet.exact.sums import snap
from tabdet.objectives.base import Objective
from tabdet.objectives.scale import Scale
from tabdet.settings import seed_of
from tabdet.table.folds import Fold
from tabdet.table.table import Table
from tabdet.trees.binning import by_row
from tabdet.trees.forest import Forest
from tabdet.trees.grower import BinnedRows, TorchGrower
from tabdet.trees.growth import LEAF_GRID, MAX_ROWS, Growth, Tree, fixed_point
from tabdet.trees.kernel_grower import KernelGrower
from tabdet.trees.row_kernels import largest_magnitude
from tabdet.trees.settings import BoostSettings


def plant(
    table: Table, n_levels: Sequence[int], scale: Scale, start: Tensor, settings: BoostSettings
) -> Forest:
    """A forest that has its bins and its starting scores, but no trees yet."""
    forest = Forest()
    forest.binner.learn(table, n_levels, settings.max_bins, seed_of(settings))
    forest.start = snap(start, LEAF_GRID)
    forest.center, forest.unit = (part.expand_as(start).clone() for part in scale)
    return forest


class Booster:
    """Adds trees to a forest. Different members may be boosted from different threads.

    The rows of evaluation sets follow the table's with weight 0: they are in no bag, but are
    routed like the rest, so their raw scores are always up to date.
    """

    def __init__(
        self,
        forest: Forest,
        tables: Sequence[Table],
        y: Tensor,
        folds: Sequence[Fold],
        objective: Objective,
        settings: BoostSettings,
        device: torch.device,
    ) -> None:
        """`tables` is the training table, then any evaluation sets; `y` is (targets, all rows)."""
        self._forest, self._objective, self._settings = forest, objective, settings
        self._n_rows = workers.count(len(tables[0]))
        if self._n_rows > MAX_ROWS:
            raise ValueError(f"Boosting takes at most {MAX_ROWS:,} rows, not {self._n_rows:,}.")

        def padded(values: Tensor) -> Tensor:
            extra = y.shape[1] - len(values)
            return (torch.cat([values, values.new_zeros(extra)]) if extra else values).to(device)

        binned = [forest.binner(table.values) for table in tables]
        bins = (binned[0] if len(binned) == 1 else torch.cat(binned, 1)).to(device)
        self._data = BinnedRows(
            by_row(bins),
            bins,
            padded(tables[0].keys),
            forest.binner.n_bins.to(device),
            forest.binner.is_category.to(device),
        )
        self._y, self._weight = y.to(device), padded(tables[0].weight)
        self._trains = [padded(fold.train) for fold in folds]
        # (members, outputs, rows)
        self.raw = copy.deepcopy(forest).to(device)._leaf_sums(bins, len(folds))
        self.raw += forest.start.to(device)[:, None]
        self._earlier_rounds = forest.n_rounds or [0] * len(folds)
        self._rounds: list[list[list[Tree]]] = [[] for _ in folds]
        # Threads take these and put them back, so there are only as many as run at once.
        self._idle_growers: list[KernelGrower | TorchGrower] = []
        self._idle_derivatives: list[Tensor] = []

    def boost(self, member: int) -> None:
        """One round: a tree for each output."""
        raw, device = self.raw[member], self.raw.device
        try:
            derivatives = self._idle_derivatives.pop()
        except IndexError:
            derivatives = raw.new_empty((2, *raw.shape), dtype=torch.float32)
        self._objective.fill_derivatives(raw, self._y, self._weight, derivatives)

        def grow(output: int) -> Tree:
            growth = self._growth(member, output, derivatives[:, output])
            try:
                grower = self._idle_growers.pop()
            except IndexError:
                grower = (KernelGrower if use_kernels(device) else TorchGrower)(self._data)
            tree = grower.grow(derivatives[:, output], self._trains[member], growth, raw[output])
            self._idle_growers.append(grower)
            return tree

        self._rounds[member].append(threads.each(grow, range(len(raw)), device))
        self._idle_derivatives.append(derivatives)

    def forest(self, n_rounds: Sequence[int]) -> Forest:
        """The forest with so many of each member's new rounds."""
        forest = copy.deepcopy(self._forest)
        order = sorted((i, member) for member, n_kept in enumerate(n_rounds) for i in range(n_kept))
        forest._append([(member, self._rounds[member][i]) for i, member in order])
        return forest

    def _growth(self, member: int, output: int, derivatives: Tensor) -> Growth:
        settings, n_columns = self._settings, self._data.bins.shape[1]
        name = member, self._earlier_rounds[member] + len(self._rounds[member]), output
        shift, gradient_scale, hessian_scale = fixed_point(self._n_rows, *_peaks(derivatives))
        min_rows = min(int(settings.min_samples_leaf), self._n_rows)
        max_depth = settings.max_depth or self._n_rows
        max_leaves = min(settings.max_leaf_nodes or 2**16, 2 ** min(max_depth, 16))
        return Growth(
            row_source=streams.stream(seed_of(settings), "bag", *name),
            row_threshold=streams.threshold_for(settings.subsample),
            column_source=streams.stream(seed_of(settings), "columns", *name),
            n_drawn_columns=max(1, int(n_columns * settings.max_features + 0.5)),
            max_leaves=max(2, min(max_leaves, self._n_rows // min_rows)),
            max_depth=max_depth,
            min_rows=min_rows,
            count_shift=shift,
            gradient_scale=gradient_scale,
            hessian_scale=hessian_scale,
            l2=min(settings.l2_regularization * hessian_scale, 1e100),
            learning_rate=float(settings.learning_rate),
            max_step=self._objective.max_step,
        )


def _peaks(derivatives: Tensor) -> list[float]:
    """The largest magnitudes of the gradients and of the Hessians, over all workers."""
    if use_kernels(derivatives.device):
        bits = [largest_magnitude(part) for part in derivatives.numpy().view(np.int32)]
        own = torch.from_numpy(np.array(bits, np.int32).view(np.float32))
    else:
        own = derivatives.abs().amax(1)
    peaks = workers.largest(own).tolist()
    if not all(map(isfinite, peaks)):
        raise FloatingPointError("The loss has diverged: try a lower learning_rate.")
    return peaks
