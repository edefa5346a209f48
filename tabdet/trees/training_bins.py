"""The rows of a fit's tables as bins, in the form that each member's grower takes."""

from __future__ import annotations

import copy
from typing import cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tabdet.exact.compiler import use_kernels
from tabdet.exact.scatters import put_at
from tabdet.learning.interactions import Interactions
from tabdet.memory import empty
from tabdet.objectives.problem import Data
from tabdet.parallel import workers
from tabdet.table import matrix
from tabdet.table.sparse_matrix import SparseMatrix, as_sparse
from tabdet.trees import cuda_grower, cuda_self_test
from tabdet.trees.bin_kernels import by_row, fill_bins
from tabdet.trees.categories import training_statistics
from tabdet.trees.drawn_columns import NO_LISTS, lists_of
from tabdet.trees.forest import Forest
from tabdet.trees.grower import BinnedRows, TorchGrower
from tabdet.trees.grower_pool import GrowerPool
from tabdet.trees.sparse_bins import SparseBins
from tabdet.trees.sparse_grower import SparseRows
from tabdet.trees.workspace import reads_by_row


def stays_sparse(data: Data, device: torch.device) -> bool:
    return any(workers.gather(isinstance(data.table.values, SparseMatrix))) and use_kernels(device)


def n_versions(forest: Forest, data: Data) -> int:
    """Members that have statistics of their own each have their own version of the bins."""
    return max(len(forest.binner.features.statistics), len(data.added.by_member))


class TrainingBins:
    """The rows of evaluation sets follow the table's."""

    def __init__(
        self,
        forest: Forest,
        data: Data,
        keys: Tensor,
        directions: Tensor,
        interactions: Interactions,
        device: torch.device,
    ) -> None:
        """`directions` are by column, and `keys` as in `BinnedRows`."""
        binner, features = forest.binner, forest.binner.features
        self._device, self._features = device, features
        self._numbers: SparseBins | None = None  # if they are sparse, and so not in `_bins`
        if stays_sparse(data, device):
            parts = [binner.sparse_numbers(as_sparse(table.values)) for table in data.tables]
            csr = sparse.vstack([own.csr for own in parts], "csr") if parts[1:] else parts[0].csr
            self._numbers = SparseBins(csr, parts[0].usual)
        n_sparse = 0 if self._numbers is None else len(features.numbers)
        self._bins = _dense_bins(forest, data, n_sparse).to(device)  # (features, all rows)
        self._varying = features.of_columns(data.added.varying)
        self._own_bins = _varying_bins(forest, data)
        columns = binner.n_bins, features.is_category, directions[features.sources[:, 0]]
        lists = NO_LISTS
        if not interactions.is_free:  # Members' statistics differ, but not their columns.
            sources = features.made_from(data.sources)
            lists = lists_of(interactions, [sources[at] for at in features.used_by([0]).tolist()])
        self.versions: list[BinnedRows | SparseRows] = []
        for member in range(n_versions(forest, data)):
            used = features.used_by([member])
            bins = self._of(member, used, is_alone=n_versions(forest, data) == 1)
            terms = keys, *(term[used].to(device) for term in columns), lists.to(device)
            if isinstance(bins, SparseBins):
                self.versions.append(SparseRows(bins, *terms))
            else:
                needs_rows = not use_kernels(device) or reads_by_row(*bins.T.shape)
                rows = by_row(bins if needs_rows else bins[:, :0])
                self.versions.append(BinnedRows(rows, bins, *terms))

    def new_grower(self) -> GrowerPool | cuda_grower.CudaGrower | TorchGrower:
        if use_kernels(self._device):
            return GrowerPool(self.versions)
        versions = cast(list[BinnedRows], self.versions)
        runs = (
            cuda_self_test.runs_on(self._device) and len(versions[0].bins) <= cuda_grower.MOST_ROWS
        )
        # The growers' waves differ, so all workers must choose alike.
        return (cuda_grower.CudaGrower if all(workers.gather(runs)) else TorchGrower)(versions)

    def add_trees(self, forest: Forest, first_tree: int, raw: Tensor) -> None:
        """Add those from `first_tree` on to `raw` (members, outputs, rows), as training did."""
        if first_tree == len(forest.root):
            return
        forest = copy.deepcopy(forest, {id(forest.binner): torch.nn.Module()})
        used = torch.arange(len(self._bins))
        if self._numbers is not None:
            used, renumbered = forest.feature.unique(return_inverse=True)
            forest.feature = renumbered.int()
        forest = forest.to(self._device)
        trees = torch.arange(first_tree, len(forest.root), device=self._device)
        for member in range(len(self._own_bins) or 1):
            own = trees[forest.member[trees] == member] if self._own_bins else trees
            if not isinstance(bins := self._of(member, used, is_alone=True), SparseBins):
                forest._add_in_turn(bins, own, raw)
                continue
            for rows in matrix.spans(raw.shape[2], len(used) // matrix.BINS_IN_A_FLOAT):
                forest._add_in_turn(bins.dense(rows), own, scores := raw[..., rows].contiguous())
                raw[..., rows] = scores

    def _of(self, member: int, used: Tensor, is_alone: bool) -> Tensor | SparseBins:
        """These features. If `is_alone`, they are all, and need last only until the next call."""
        own = self._own_bins[member] if self._own_bins else None
        if self._numbers is None:
            if own is not None:
                rows = self._bins[:, : own.shape[1]]
                put_at(rows, self._varying.to(self._device), own.to(self._device))
            return self._bins if is_alone else self._bins[used.to(self._device)]
        bins = self._numbers.beside(self._bins)
        order = np.arange(len(bins.usual))
        if own is not None:
            rest = self._numbers.only(self._varying.numpy()).dense(slice(own.shape[1], None))
            order[self._varying.numpy()] = len(order) + np.arange(len(own))
            bins = bins.beside(torch.cat([own, rest], 1))
        return bins.only(order[used.numpy()])


def _varying_bins(forest: Forest, data: Data) -> list[Tensor]:
    """For each fold, (varying columns, rows of the training table)."""
    binned, features = [], forest.binner.features.of_columns(data.added.varying)
    edges = forest.binner.edges[features]
    for values in data.added.by_member:
        binned.append(torch.empty(values.T.shape, dtype=torch.uint8))
        fill_bins(values, torch.arange(len(edges)), edges, binned[-1], 0)
    return binned


def _dense_bins(forest: Forest, data: Data, first_feature: int) -> Tensor:
    """(features from the first on, all rows). That is 0, or else the first that is no number."""
    binner, first_row = forest.binner, 0
    shape = len(binner.edges) - first_feature, sum(map(len, data.tables))
    bins = empty(shape, "uint8", torch.device("cpu"))
    for table in data.tables:
        (binner.fill_derived if first_feature else binner.fill)(table.values, bins, first_row)
        first_row += len(table)
    for feature, rows, values in training_statistics(binner.features, data):
        own = bins.new_empty(1, len(rows))
        fill_bins(values[:, None], rows.new_zeros(1), binner.edges[feature:], own, 0)
        bins[feature - first_feature, rows] = own[0]
    return bins
