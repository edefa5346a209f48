"""Forests in a graph. Python walks only the nodes that a row reaches, which cannot be traced."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.sums import snap
from tabdet.export.control import in_chunks
from tabdet.export.tracing import blank, node
from tabdet.soft import reference
from tabdet.soft.forest import SoftForest
from tabdet.soft.gates import Gates, divide
from tabdet.soft.layout import Layout
from tabdet.soft.passes import score_grid
from tabdet.trees import node_rules
from tabdet.trees.forest import Forest

_CELLS_PER_CHUNK = 2**20
_MOST_FLAGS_AT_ONCE = 256
_AT_MOST = 0  # TreeEnsemble's mode BRANCH_LEQ


def forest_scores(forest: Forest, X: Tensor) -> Tensor:
    """Leaf values share a grid, so the runtime may add them in any order."""
    features, n_outputs = forest.binner.features.all_of(forest.derived(X)), len(forest.start)
    ensemble = _Ensemble(forest)
    if ensemble.n_flags > _MOST_FLAGS_AT_ONCE:
        totals = in_chunks(ensemble, features, 1 + _CELLS_PER_CHUNK // ensemble.n_flags)
    else:
        totals = ensemble(features)
    return forest._combine(totals.T.unflatten(0, (-1, n_outputs)))


class _Ensemble:
    """Features to (rows, members * outputs), by one TreeEnsemble node.

    That has splits by subset too, but ONNX Runtime copies the subtree below for every level. So
    each distinct subset becomes a feature of its own, a flag that is 1 for the right side.
    """

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self._feature = forest.feature.long()
        self._cut = node_rules.cuts(forest, torch.arange(len(forest.left)))
        self._missing_left = forest.missing_right == 0
        self._sides: dict[int, Tensor] = {}  # by feature: (1 + ranks, flags)
        self.n_flags = 0
        for feature in forest.feature[forest.category_set > 0].unique().tolist():
            splits = ((forest.feature == feature) & (forest.category_set > 0)).nonzero()[:, 0]
            n_ranks = int(forest.binner.features.lookup(feature).values.nan_to_num().max()) + 1
            sides = node_rules.sides_by_rank(forest, splits)[:, : 1 + n_ranks].numpy()
            distinct, flag = map(torch.from_numpy, np.unique(sides, return_inverse=True, axis=0))
            self._sides[feature] = distinct.T.contiguous()
            self._feature[splits] = len(forest.binner.edges) + self.n_flags + flag
            self._cut[splits] = 0.5
            self.n_flags += len(distinct)

    def __call__(self, features: Tensor) -> Tensor:
        forest, n_outputs = self._forest, len(self._forest.start)
        if self._sides:
            ranks = features[:, torch.tensor(list(self._sides))]
            cells = torch.where(ranks == ranks, ranks + 1.0, 0.0).long().unbind(1)
            flags = [own[cell] for own, cell in zip(self._sides.values(), cells, strict=True)]
            features = torch.cat([features, torch.cat(flags, 1)], 1)
        left, root = forest.left.long(), forest.root.long()
        is_leaf = left == torch.arange(len(left))
        # Splits and leaves are numbered apart. A tree of one leaf needs a split above that leaf.
        is_split = (~is_leaf).index_fill(0, root, True)
        split_number, leaf_number = is_split.cumsum(0) - 1, is_leaf.cumsum(0) - 1
        number = torch.where(is_leaf, leaf_number, split_number)
        below, above = left[is_split], (left + ~is_leaf)[is_split]
        target = (forest.member * n_outputs + forest.output)[forest._trees_of_nodes()]
        return node(
            "TreeEnsemble",
            features,
            like=blank(torch.float64, 0, forest.n_members * n_outputs),
            n_targets=forest.n_members * n_outputs,
            tree_roots=split_number[root].tolist(),
            nodes_featureids=self._feature[is_split].tolist(),
            nodes_modes=np.full(len(below), _AT_MOST, np.uint8),
            nodes_splits=self._cut[is_split].numpy(),
            nodes_missing_value_tracks_true=self._missing_left[is_split].long().tolist(),
            nodes_truenodeids=number[below].tolist(),
            nodes_trueleafs=is_leaf[below].long().tolist(),
            nodes_falsenodeids=number[above].tolist(),
            nodes_falseleafs=is_leaf[above].long().tolist(),
            leaf_targetids=target[is_leaf].tolist(),
            leaf_weights=forest.value[is_leaf].numpy(),
        )


def soft_forest_scores(soft: SoftForest, X: Tensor) -> Tensor:
    source = soft._source

    def of_chunk(features: Tensor) -> Tensor:
        members = zip(soft._layouts, soft._flat_weights(), strict=True)
        totals = [_soft_member(*each, features.T, len(source.start)) for each in members]
        return source._combine(torch.stack(totals))

    n_rows = 1 + _CELLS_PER_CHUNK * len(soft._layouts) // len(source.left)
    return in_chunks(of_chunk, source.binner.features.all_of(soft.derived(X)), n_rows)


def _soft_member(layout: Layout, weights: Tensor, features: Tensor, n_outputs: int) -> Tensor:
    """(features, rows) to (outputs, rows). Every row visits every node, level by level."""
    trees, gates = layout.trees, Gates.of(layout, weights)
    nodes, output = trees.bounds[:-1], trees.output
    reach = torch.ones_like(features[:1])[torch.zeros_like(nodes)]
    leaves, outputs, reaches = [], [], []
    while True:
        is_leaf = trees.left[nodes] == nodes
        ended, splits = is_leaf.nonzero()[:, 0], (~is_leaf).nonzero()[:, 0]
        leaves.append(nodes[ended])
        outputs.append(output[ended])
        reaches.append(reach[ended])
        if not len(splits):
            break
        slot, left = trees.slot[nodes[splits]], trees.left[nodes[splits]]
        at = reference.positions(trees, gates, slot[:, None], features[trees.feature[slot]])
        reach = torch.cat(divide(reach[splits], at))
        nodes, output = torch.cat([left, left + 1]), output[splits].repeat(2)
    values = gates.value[trees.slot[torch.cat(leaves)], None]
    terms = snap(torch.cat(reaches) * values, score_grid(trees, gates.value.abs().amax().item()))
    by_output = [(torch.cat(outputs) == k).nonzero()[:, 0] for k in range(n_outputs)]
    return torch.stack([terms[own].sum(0) for own in by_output])
