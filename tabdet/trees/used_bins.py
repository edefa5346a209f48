"""Binning for prediction: only the features that trees split on, and only where they do."""

from __future__ import annotations

import numpy as np
import torch

from tabdet.trees.binning import Binner
from tabdet.trees.growth_rules import N_BINS
from tabdet.trees.predict_kernels import Nodes

# Renumbering a node takes as long as binning this many cells, and there is a fixed cost too.
_CELLS_PER_NODE, _FEWEST_CELLS = 32, 2**18


def pays(binner: Binner, n_nodes: int, n_rows: int) -> bool:
    return n_rows * len(binner.edges) > _FEWEST_CELLS + _CELLS_PER_NODE * n_nodes


def coarsened(binner: Binner, nodes: Nodes) -> tuple[Binner, Nodes]:
    """With fewer features and bins, by which every row reaches the same leaves."""
    features, edges = binner.features, binner.edges.numpy()
    splits = np.flatnonzero(nodes.left != np.arange(len(nodes.left)))
    is_used = np.arange(len(edges)) >= len(features.numbers)  # Lookups and pairs all stay.
    is_used[nodes.feature[splits]] = is_used[0] = True
    feature = (is_used.cumsum(dtype=np.int32) - 1)[nodes.feature]
    splits = splits[nodes.category_set[splits] == 0]
    # A split sends bins up to `last` left. That bin ends at edge `last - 1`, if there is one.
    last = nodes.threshold[splits] + nodes.missing_right[splits].astype(np.intp)
    is_cut = np.zeros((np.count_nonzero(is_used), N_BINS), bool)
    is_cut[feature[splits], last] = True
    is_cut[features.is_category.numpy()[is_used]] = True
    is_cut[:, 0] = False
    renumbered, threshold = is_cut.cumsum(1, dtype=np.uint8), nodes.threshold.copy()
    threshold[splits] = renumbered[feature[splits], last] - nodes.missing_right[splits]
    at, edge = is_cut[:, 1 : edges.shape[1] + 1].nonzero()
    kept = np.full((len(is_cut), edges.shape[1]), np.inf)
    kept[at, renumbered[at, edge + 1] - 1] = edges[np.flatnonzero(is_used)[at], edge]
    numbers = features.numbers.numpy()[is_used[: len(features.numbers)]]
    result = Binner(features.with_numbers(torch.from_numpy(numbers)))
    result.edges = torch.from_numpy(kept)
    return result, nodes._replace(feature=feature, threshold=threshold)
