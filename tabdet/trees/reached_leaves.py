"""The leaf that each row reaches in each tree, by its number within the tree. For the CPU."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import kernel
from tabdet.parallel import threads
from tabdet.table import matrix
from tabdet.table.matrix import Values
from tabdet.trees import used_bins
from tabdet.trees.forest import Forest
from tabdet.trees.predict_kernels import Nodes, child_for

_STEPS_PER_THREAD = 2**14


def of_forest(forest: Forest, X: Values) -> Tensor:
    """(rows, trees), int32.

    It is a prediction in which each tree is a member of its own, and a leaf's value its number.
    """
    X, binner, n_trees = forest.derived(X), forest.binner, len(forest.root)
    numbers = torch.arange(len(forest.left)) - forest.root[forest._trees_of_nodes()]
    nodes = forest._nodes()._replace(
        member=np.arange(n_trees, dtype=np.int32),
        output=np.zeros(n_trees, np.int32),
        value=numbers.double().numpy(),
    )
    if used_bins.pays(binner, len(forest.left), len(X)):
        binner, nodes = used_bins.coarsened(binner, nodes)
    leaves = torch.empty(n_trees, len(X), dtype=torch.int32)
    for rows in matrix.spans(len(X), len(binner.edges) // matrix.BINS_IN_A_FLOAT + n_trees):
        bins = binner(X[rows])
        totals = np.zeros((n_trees, 1, bins.shape[1]))
        forest._add_by_kernel(bins, None, totals, nodes)
        leaves[:, rows] = torch.from_numpy(totals[:, 0])
    return leaves.T


def with_cuts(forest: Forest, cuts: Tensor, X: Tensor) -> Tensor:
    """`of_forest`, if splits of numbers were at `cuts` (nodes,), which need not be bins' edges."""
    X, binner = forest.derived(X).double(), forest.binner
    leaves = np.empty((len(forest.root), len(X)), np.int32)
    for rows in matrix.spans(len(X), len(binner.edges)):
        values = binner.features.all_of(X[rows]).T.contiguous()
        arrays = values.numpy(), binner(X[rows]).numpy(), forest._nodes(), cuts.numpy()
        run = partial(_walk_kernel, *arrays, leaves, rows.start)
        threads.over_ranges(run, values.shape[1], max(64, _STEPS_PER_THREAD // len(leaves)))
    return torch.from_numpy(leaves).T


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
