"""Boosting rounds: from a member's raw scores to its next trees."""

from __future__ import annotations

import copy
import struct
from functools import partial
from itertools import islice
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import streams, threads, workers
from tabdet.exact.compiler import use_kernels
from tabdet.exact.sums import snap
from tabdet.memory import empty, require_memory
from tabdet.objectives import monitor
from tabdet.objectives.monitor import Progress
from tabdet.objectives.problem import Problem
from tabdet.settings import seed_of
from tabdet.trees.binning import by_row, fill_bins
from tabdet.trees.categories import unleaked
from tabdet.trees.forest import Forest
from tabdet.trees.grower import BinnedRows, TorchGrower
from tabdet.trees.growth import LEAF_GRID, MAX_ROWS, Growth, Tree, fixed_point
from tabdet.trees.kernel_grower import KernelGrower
from tabdet.trees.packing import pack, unpack
from tabdet.trees.row_kernels import largest_magnitude
from tabdet.trees.settings import BoostSettings


class Booster:
    """Adds trees to a forest, for all members side by side.

    The rows of evaluation sets follow the table's with weight 0: they are in no bag, but are
    routed like the rest, so their raw scores are always up to date.
    """

    def __init__(
        self,
        forest: Forest,
        problem: Problem,
        settings: BoostSettings,
        directions: Tensor,
        device: torch.device,
        *,
        only_decider: bool = False,
        has_new_rows: bool = False,
    ) -> None:
        """`directions` (columns,) holds the monotone constraints. `has_new_rows` says that the
        forest's category statistics came from other rows, so they can be used as they are."""
        self._forest, self._objective, self._settings = forest, problem.objective, settings
        table, folds = problem.data.table, problem.data.folds
        self._n_rows, self._is_constrained = workers.count(len(table)), bool(directions.any())
        if self._n_rows > MAX_ROWS:
            raise ValueError(f"Boosting takes at most {MAX_ROWS:,} rows, not {self._n_rows:,}.")
        _check_size(forest, problem, _most_leaves(settings, self._n_rows))

        def padded(values: Tensor) -> Tensor:
            extra = problem.y.shape[1] - len(values)
            return (torch.cat([values, values.new_zeros(extra)]) if extra else values).to(device)

        self._y, self._weight = problem.y.to(device), padded(table.weight)
        self._trains = [padded(fold.train) for fold in folds]
        features = forest.binner.features
        columns = forest.binner.n_bins, features.is_category, directions[features.sources[:, 0]]
        keys = padded(table.keys) if settings.subsample != 1 else columns[0].new_zeros(0)
        terms = keys, *(term.to(device) for term in columns)
        versions = [
            bins.to(device)
            for bins in _bins_by_member(forest, problem, seed_of(settings), has_new_rows)
        ]
        self._data = [BinnedRows(by_row(bins), bins, *terms) for bins in versions]

        shape = len(forest.start), len(self._weight)
        self._raw = empty((len(folds), *shape), "float64", device)
        self._raw.copy_(forest.start[:, None])
        if problem.offset is not None:
            self._raw += snap(problem.offset, LEAF_GRID).to(device)
        self._add_to_raw(forest, 0)
        self._earlier_rounds = forest.n_rounds or [0] * len(folds)
        limits = [int(settings.n_estimators) - n_rounds for n_rounds in self._earlier_rounds]
        patience = None if settings.patience is None else int(settings.patience)
        self.members = monitor.follow(problem, limits, patience, device, only_decider=only_decider)
        for member in range(len(forest.n_rounds)):
            self.members[member].record_start(partial(self._raw_of, member))
        self._rounds: list[list[list[Tree]]] = [[] for _ in folds]
        self._derivatives = empty((len(folds), 2, *shape), "float32", device)
        # Threads take these and put them back, so there are only as many as run at once.
        self._idle_growers: list[list[KernelGrower | TorchGrower]] = [[] for _ in versions]

    def step(self) -> None:
        """A round for every member that has not stopped.

        Only the growing runs in threads. The rest is many short calls, which would spend longer
        passing the GIL to and fro than working.
        """
        threads.stop_if_abandoned()
        active = [index for index, member in enumerate(self.members) if member.is_active]
        tasks = []
        for member in active:
            raw, derivatives = self._raw[member], self._derivatives[member]
            self._objective.fill_derivatives(raw, self._y, self._weight, derivatives)
            for output, own in enumerate(derivatives.unbind(1)):
                growth = self._growth(member, output, own)
                tasks.append((member, own, self._trains[member], growth, raw[output]))
        trees = iter(threads.each(self._grow, tasks, self._raw.device))
        for member in active:
            self._rounds[member].append(list(islice(trees, self._raw.shape[1])))
            self.members[member].record(partial(self._raw_of, member))

    def run(self) -> list[Progress]:
        """All rounds at once, for a forest that only serves another."""
        while any(member.is_active for member in self.members):
            self.step()
        return self.members

    def forest(self) -> Forest:
        """The forest with each member's new rounds, up to its best."""
        return self._with_rounds([range(member.n_best) for member in self.members])

    def state(self) -> list[dict[str, Any]]:
        """Each member's new trees, as tensors and plain values."""
        return [pack([tree for trees in own for tree in trees]) for own in self._rounds]

    def restore(self, state: list[dict[str, Any]]) -> None:
        """For a new booster, whose members have their progress back."""
        n_outputs, n_earlier = self._raw.shape[1], len(self._forest.root)
        for own, trees in zip(self._rounds, map(unpack, state), strict=True):
            own += [trees[i : i + n_outputs] for i in range(0, len(trees), n_outputs)]
        self._add_to_raw(self.forest(), n_earlier)
        for index, member in enumerate(self.members):
            member.recall_best(partial(self._raw_of, index))
        later = [range(member.n_best, member.n_done) for member in self.members]
        self._add_to_raw(self._with_rounds(later), n_earlier)
        for index, member in enumerate(self.members):
            member.recall_last(partial(self._raw_of, index))

    def _with_rounds(self, wanted: list[range]) -> Forest:
        forest = copy.deepcopy(self._forest)
        order = sorted((i, member) for member, own in enumerate(wanted) for i in own)
        forest._append([(member, self._rounds[member][i]) for i, member in order])
        return forest

    def _add_to_raw(self, forest: Forest, first_tree: int) -> None:
        """Leaf values share a grid, so this equals adding the trees one by one."""
        forest, n_members = copy.deepcopy(forest).to(self._raw.device), len(self._raw)
        for member in range(len(forest.n_rounds)):
            trees = (forest.member[first_tree:] == member).nonzero()[:, 0] + first_tree
            bins = self._data[member % len(self._data)].by_column
            self._raw[member] += forest._leaf_sums(bins, n_members, trees)[member]

    def _grow(self, task: tuple[int, Tensor, Tensor, Growth, Tensor]) -> Tree:
        version = task[0] % len(self._data)
        try:
            grower = self._idle_growers[version].pop()
        except IndexError:
            grower = (KernelGrower if use_kernels(self._raw.device) else TorchGrower)(
                self._data[version]
            )
        tree = grower.grow(*task[1:])
        self._idle_growers[version].append(grower)
        return tree

    def _raw_of(self, member: int, rows: Tensor) -> Tensor:
        raw = self._raw[member]
        if use_kernels(raw.device):  # NumPy is quicker at this than torch.
            return torch.from_numpy(raw.numpy().take(rows.numpy(), 1))
        return raw[:, rows]

    def _growth(self, member: int, output: int, derivatives: Tensor) -> Growth:
        settings, n_features = self._settings, len(self._data[0].n_bins)
        name = member, self._earlier_rounds[member] + len(self._rounds[member]), output
        shift, gradient_scale, hessian_scale = fixed_point(self._n_rows, *_peaks(derivatives))
        return Growth(
            row_source=streams.stream(seed_of(settings), "bag", *name),
            row_threshold=streams.threshold_for(float(settings.subsample)),
            column_source=streams.stream(seed_of(settings), "columns", *name),
            n_drawn_columns=max(1, int(n_features * settings.max_features + 0.5)),
            max_leaves=_most_leaves(settings, self._n_rows),
            max_depth=min(settings.max_depth or self._n_rows, self._n_rows),
            min_rows=min(int(settings.min_samples_leaf), self._n_rows),
            count_shift=shift,
            gradient_scale=gradient_scale,
            hessian_scale=hessian_scale,
            l2=min(settings.l2_regularization * hessian_scale, 1e100),
            learning_rate=float(settings.learning_rate),
            max_step=self._objective.max_step,
            draws_thresholds=settings.splitter == "random",
            is_constrained=self._is_constrained,
        )


def _most_leaves(settings: BoostSettings, n_rows: int) -> int:
    limits = int(settings.max_leaf_nodes or 2**16), 2 ** min(settings.max_depth or 16, 16)
    return max(2, min(*limits, n_rows // int(settings.min_samples_leaf)))


def _check_size(forest: Forest, problem: Problem, max_leaves: int) -> None:
    n_scores = len(problem.data.folds) * len(problem.start) * problem.y.shape[1]
    require_memory(
        16 * n_scores,
        "A score for each row, output and member",
        "Use fewer members, or fewer rows or classes.",
    )
    require_memory(
        16 * int(forest.binner.n_bins.sum()) * max_leaves,
        "A histogram of every column for each leaf",
        "Lower max_leaf_nodes or max_bins, or use fewer columns.",
    )


def _bins_by_member(
    forest: Forest, problem: Problem, seed: int, has_new_rows: bool
) -> list[Tensor]:
    """(features, all rows) for each member, or one for all if no feature depends on targets."""
    binner = forest.binner
    binned = [binner(table.values) for table in problem.data.tables]
    shared = binned[0] if len(binned) == 1 else torch.cat(binned, 1)

    def write(bins: Tensor, feature: int, values: Tensor) -> None:
        fill_bins(values, torch.arange(values.shape[1]), binner.edges[feature:], bins[feature:], 0)

    return unleaked(shared, write, binner.features, problem, seed, has_new_rows)


def _peaks(derivatives: Tensor) -> list[float]:
    """The largest magnitudes of the gradients and of the Hessians, over all workers."""
    if use_kernels(derivatives.device):
        parts = derivatives.numpy().view(np.int32)

        def scan(start: int, stop: int) -> list[int]:
            return [largest_magnitude(part[start:stop]) for part in parts]

        bits = map(max, zip(*threads.over_ranges(scan, parts.shape[1], 2**18), strict=True))
        own = struct.unpack("2f", struct.pack("2i", *bits))
    else:
        own = tuple(derivatives.abs().amax(1).tolist()) if derivatives.numel() else (0.0, 0.0)
    if not all(map(isfinite, own)):
        raise FloatingPointError("The loss has diverged: try a lower learning_rate.")
    return list(own) if workers.alone() else workers.largest(torch.tensor(own).float()).tolist()
