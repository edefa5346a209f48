"""The leaf that each row reaches in each tree, by its number within the tree. For the CPU."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import kernel
from tabdet.table import matrix
from tabdet.table.matrix import Values
from tabdet.trees import used_bins
from tabdet.trees.forest import Forest, in_threads
from tabdet.trees.predict_kernels import Nodes, Scratch, child_for, fill_leaves


def of_forest(forest: Forest, X: Values) -> Tensor:
    """(rows, trees), int32."""
    X, binner, nodes = forest.derived(X), forest.binner, forest._nodes()
    if used_bins.pays(binner, len(forest.left), len(X)):
        binner, nodes = used_bins.coarsened(binner, nodes)
    leaves = np.empty((len(forest.root), len(X)), np.int32)
    for rows in matrix.spans(len(X), len(binner.edges) // matrix.BINS_IN_A_FLOAT):
        bins = binner(X[rows]).numpy()
        in_threads(partial(_fill, bins, nodes, leaves, rows.start), bins.shape[1], len(leaves))
    return torch.from_numpy(leaves).T


def with_cuts(forest: Forest, cuts: Tensor, X: Tensor) -> Tensor:
    """`of_forest`, if splits of numbers were at `cuts` (nodes,), which need not be bins' edges."""
    X, binner = forest.derived(X).double(), forest.binner
    leaves = np.empty((len(forest.root), len(X)), np.int32)
    for rows in matrix.spans(len(X), len(binner.edges)):
        values = binner.features.all_of(X[rows]).T.contiguous()
        arrays = values.numpy(), binner(X[rows]).numpy(), forest._nodes(), cuts.numpy()
        run = partial(_walk_kernel, *arrays, leaves, rows.start)
        in_threads(run, values.shape[1], len(leaves))
    return torch.from_numpy(leaves).T


def _fill(*arguments: Any) -> None:
    fill_leaves(Scratch.new(), *arguments)


@kernel
def _walk_kernel(
    values: np.ndarray,
    bins: np.ndarray,
    nodes: Nodes,
    cuts: np.ndarray,
    leaves: np.ndarray,
    first_row: int,
    start: int,
    stop: int,
) -> None:
    """`values` and `bins` are (features, rows), of the rows from `first_row` on."""
    for tree in range(len(nodes.root)):
        for row in range(start, stop):
            node = int(nodes.root[tree])
            while nodes.left[node] != node:
                value, cut = values[nodes.feature[node], row], cuts[node]
                if nodes.category_set[node] or np.isnan(value) or np.isinf(cut):
                    node = child_for(nodes, node, bins[nodes.feature[node], row])
                else:
                    node = nodes.left[node] + (value > cut)
            leaves[tree, first_row + row] = node - nodes.root[tree]
