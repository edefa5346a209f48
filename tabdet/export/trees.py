"""Forests in a graph. Python walks only the nodes that a row reaches, which cannot be traced."""

from __future__ import annotations

from typing import NamedTuple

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
    tests, n_outputs = _Tests.of(forest), len(forest.start)
    owner = (forest.member * n_outputs + forest.output)[forest._trees_of_nodes()]
    sizes = owner.bincount(minlength=forest.n_members * n_outputs).tolist()
    by_owner = owner.argsort(stable=True).split(sizes)

    def scores(features: Tensor) -> Tensor:
        tested = tests.columns(features)
        # ONNX Runtime walks trees faster for a single sum.
        totals = [_sum_of_leaves(forest, tests, nodes, tested) for nodes in by_owner]
        return forest._combine(torch.cat(totals, 1).T.unflatten(0, (-1, n_outputs)))

    features = forest.binner.features.all_of(forest.derived(X))
    if tests.n_flags <= _MOST_FLAGS_AT_ONCE:
        return scores(features)
    return in_chunks(scores, features, 1 + _CELLS_PER_CHUNK // tests.n_flags)


class _Tests(NamedTuple):
    """Each split as `column <= cut`, which holds for the child that fewer rows reach. The runtime
    stores the other beside its parent, so most of a walk stays within the cache.

    The columns are the features, their negatives, and a flag for each distinct subset of levels.
    TreeEnsemble has subsets too, but ONNX Runtime copies the subtree below for every level.
    """

    column: Tensor  # (nodes,)
    cut: Tensor
    holds_if_missing: Tensor
    holds_for_right: Tensor
    flags: dict[int, Tensor]  # by feature: (1 + ranks, subsets), 0 where the test holds

    @classmethod
    def of(cls, forest: Forest) -> _Tests:
        nodes, left, features = torch.arange(len(forest.left)), forest.left, forest.binner.features
        is_right = forest.count[left + (left != nodes)] < forest.count[left]
        cut, n_features = node_rules.cuts(forest, nodes), len(forest.binner.edges)
        cut = torch.where(is_right, (-cut).nextafter(cut.new_tensor(-torch.inf)), cut)
        column, flags, n_columns = forest.feature + n_features * is_right, {}, 2 * n_features
        for feature in forest.feature[forest.category_set > 0].unique().tolist():
            splits = nodes[(forest.feature == feature) & (forest.category_set > 0)]
            n_ranks = int(features.lookup(feature).values.nan_to_num().max()) + 1
            sides = node_rules.sides_by_rank(forest, splits)[:, : 1 + n_ranks]
            fails = sides ^ is_right[splits, None]
            distinct, flag = np.unique(fails.numpy(), return_inverse=True, axis=0)
            flags[feature] = torch.from_numpy(distinct.T.copy())
            column[splits], cut[splits] = n_columns + torch.from_numpy(flag).flatten(), 0.5
            n_columns += len(distinct)
        return cls(column, cut, forest.missing_right == is_right, is_right, flags)

    @property
    def n_flags(self) -> int:
        return sum(own.shape[1] for own in self.flags.values())

    def columns(self, features: Tensor) -> Tensor:
        parts = [features, -features]
        if self.flags:
            ranks = features[:, torch.tensor(list(self.flags))]
            cells = torch.where(ranks == ranks, ranks + 1.0, 0.0).long().unbind(1)
            found = [own[cell] for own, cell in zip(self.flags.values(), cells, strict=True)]
            parts.append(torch.cat(found, 1))
        return torch.cat(parts, 1)


def _sum_of_leaves(forest: Forest, tests: _Tests, nodes: Tensor, columns: Tensor) -> Tensor:
    """(rows, 1), over the trees that these nodes make up."""
    if not len(nodes):
        return torch.zeros_like(columns[:, :1])
    left = torch.searchsorted(nodes, forest.left[nodes])
    roots = torch.isin(nodes, forest.root).nonzero()[:, 0]
    is_leaf = left == torch.arange(len(left))
    # Splits and leaves are numbered apart. A tree of one leaf needs a split above that leaf.
    is_split = (~is_leaf).index_fill(0, roots, True)
    splits, split_number = nodes[is_split], is_split.cumsum(0) - 1
    number = torch.where(is_leaf, is_leaf.cumsum(0) - 1, split_number)
    left, right = left[is_split], (left + ~is_leaf)[is_split]
    holds = torch.where(tests.holds_for_right[splits], right, left)
    fails = left + right - holds
    # That split gets a copy of the leaf, as older runtimes misread one whose children are the same.
    is_lone = left == right
    leaves = torch.cat([nodes[is_leaf], splits[is_lone]])
    fails_number = torch.where(is_lone, is_leaf.sum() + is_lone.cumsum(0) - 1, number[fails])
    return node(
        "TreeEnsemble",
        columns,
        like=blank(torch.float64, 0, 1),
        n_targets=1,
        tree_roots=split_number[roots].tolist(),
        nodes_featureids=tests.column[splits].tolist(),
        nodes_modes=np.full(len(splits), _AT_MOST, np.uint8),
        nodes_splits=tests.cut[splits].numpy(),
        nodes_missing_value_tracks_true=tests.holds_if_missing[splits].long().tolist(),
        nodes_truenodeids=number[holds].tolist(),
        nodes_trueleafs=is_leaf[holds].long().tolist(),
        nodes_falsenodeids=fails_number.tolist(),
        nodes_falseleafs=is_leaf[fails].long().tolist(),
        leaf_targetids=[0] * len(leaves),
        leaf_weights=forest.value[leaves].numpy(),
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
