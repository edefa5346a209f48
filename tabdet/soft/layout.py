"""What is fixed in a member of a soft forest: its trees' shapes, and where its gates start."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.exact.sums import sum_bits
from tabdet.trees import node_rules
from tabdet.trees.forest import Forest
from tabdet.trees.growth_rules import N_BINS

_LARGEST_SCALE = 1e290
_SETS_PER_CHUNK = 2**11  # Each takes 8 KB while its sides are worked out.
_WINDOWS = 8  # A feature's local density is estimated over 1/8 of its bins.


class Trees(NamedTuple):
    """Nodes are numbered within the member. A leaf is its own left child."""

    bounds: Tensor  # (trees + 1,): each tree's root, then the number of nodes
    output: Tensor  # (trees,)
    left: Tensor  # (nodes,)
    slot: Tensor  # (nodes,): the node's number among the splits, or among the leaves
    feature: Tensor  # (splits,)
    missing: Tensor  # (splits,): the position of a missing value, -0.5 for left or 0.5
    category_set: Tensor  # (splits,): a row of `goes_right`, or 0 for a number
    goes_right: Tensor  # (sets, N_BINS): 0 or 1 for a missing category, and then by rank


class Layout(NamedTuple):
    trees: Trees
    splits: Tensor  # their nodes in the forest
    leaves: Tensor
    order: Tensor  # the splits and then the leaves, as nodes of the member
    origin: Tensor  # (splits,): the hard threshold
    scale: Tensor  # (splits,): 1 / the rows' density at the threshold; 0 for a hard split
    depth: int  # the most splits above a leaf

    @property
    def sizes(self) -> list[int]:
        """Of the thresholds, widths and values in the member's flat weights."""
        return [len(self.splits), len(self.splits), len(self.leaves)]

    def to(self, device: torch.device) -> Layout:
        trees = Trees._make(each.to(device) for each in self.trees)
        return Layout._make([trees, *(each.to(device) for each in self[1:-1]), self.depth])


def score_bits(trees: Trees) -> int:
    """A row's shares of a tree's leaves add up to 1, which bounds the sum."""
    return sum_bits(2 * len(trees.output))


def lay_out(forest: Forest, member: int) -> Layout:
    """For a forest on the CPU."""
    owners = forest._trees_of_nodes()
    nodes = (forest.member[owners] == member).nonzero()[:, 0]
    own, is_split = forest.member == member, forest.left[nodes] != nodes
    splits, leaves = nodes[is_split], nodes[~is_split]
    sets = forest.category_set[splits].long()
    chunks = splits[sets > 0].split(_SETS_PER_CHUNK)
    sides = [node_rules.sides_by_rank(forest, chunk) for chunk in chunks if len(chunk)]
    roots = torch.searchsorted(nodes, forest.root[own].long())
    trees = Trees(
        bounds=torch.cat([roots, torch.tensor([len(nodes)])]),
        output=forest.output[own].long(),
        left=torch.searchsorted(nodes, forest.left[nodes].long()),
        slot=torch.where(is_split, is_split.cumsum(0), (~is_split).cumsum(0)) - 1,
        feature=forest.feature[splits].long(),
        missing=forest.missing_right[splits].double() - 0.5,
        category_set=(sets > 0).cumsum(0) * (sets > 0),
        goes_right=torch.cat([torch.zeros(1, N_BINS, dtype=torch.uint8), *sides]),
    )
    order = torch.searchsorted(nodes, torch.cat([splits, leaves]))
    return Layout(trees, splits, leaves, order, *_origins_and_scales(forest, splits), _depth(trees))


def _depth(trees: Trees) -> int:
    nodes, depth = trees.bounds[:-1], 0
    while len(left := trees.left[nodes][trees.left[nodes] != nodes]):
        nodes, depth = torch.cat([left, left + 1]), depth + 1
    return depth


def _origins_and_scales(forest: Forest, splits: Tensor) -> tuple[Tensor, Tensor]:
    """Bins hold about equal numbers of rows, so the nearby edges show how dense the rows are."""
    edges, feature = forest.binner.edges, forest.feature[splits]
    n_edges = (forest.binner.n_bins - 2)[feature]
    edge = node_rules.edge_indices(forest, splits)

    def at(index: Tensor) -> Tensor:
        return edges[feature, index.minimum(n_edges - 1).clamp(min=0)]

    origin = node_rules.cuts(forest, splits)
    scale = torch.full_like(origin, torch.inf)
    for direction in (-1, 1):  # The denser side counts, so that a long tail blurs nothing.
        far = (edge + direction * (n_edges // _WINDOWS + 1)).minimum(n_edges - 1).clamp(min=0)
        span = (at(far) - origin).abs() * ((n_edges + 1).double() / (far - edge).abs().double())
        scale = torch.where((far != edge) & (span < scale), span.clamp(max=_LARGEST_SCALE), scale)
    return origin, torch.where(scale < torch.inf, scale, 0.0)
