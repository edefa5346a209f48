"""A fitted forest's splits in terms of its features' values, where it keeps them as bins."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tabdet.trees.forest import Forest
from tabdet.trees.growth_rules import N_BINS


def edge_indices(forest: Forest, splits: Tensor) -> Tensor:
    """For splits of numbers: which of its feature's edges each one cuts at."""
    return forest.threshold[splits].long() + forest.missing_right[splits] - 1


def cuts(forest: Forest, splits: Tensor) -> Tensor:
    """A value goes right if it is above its split's cut. An infinite one parts only the missing."""
    edges, edge = forest.binner.edges, edge_indices(forest, splits)
    inside = edges[forest.feature[splits], edge.clamp(0, edges.shape[1] - 1)]
    return torch.where(edge < 0, -torch.inf, torch.where(edge < edges.shape[1], inside, torch.inf))


def sides_by_rank(forest: Forest, splits: Tensor) -> Tensor:
    """For splits of categories, (splits, N_BINS) uint8: 1 where a row goes right. The first entry
    is for a missing or unseen category, and the others are by rank."""
    edges = forest.binner.edges
    ranks = torch.arange(N_BINS - 1, dtype=torch.float64).repeat(len(edges), 1)
    bins = torch.cat([ranks[:, :1].long(), torch.searchsorted(edges, ranks) + 1], 1)
    bins = bins[forest.feature[splits]]
    masks = forest.category_sets[forest.category_set[splits]]
    return ((masks.gather(1, bins >> 3) >> (bins & 7)) & 1).to(torch.uint8)


def columns_on_paths(
    forest: Forest, by_column: Sequence[tuple[int, ...]]
) -> Iterator[frozenset[int]]:
    """Each set of columns of X that a split and those above it use, once. `by_column` is as
    `Data.sources`."""
    sources = forest.binner.features.made_from(by_column)
    above, seen = dict[int, frozenset[int]](), set[frozenset[int]]()
    splits = zip(forest.left.tolist(), forest.feature.tolist(), strict=True)
    for node, (left, feature) in enumerate(splits):  # Parents come before their children.
        columns = above.pop(node, frozenset())
        if left != node:
            above[left] = above[left + 1] = columns = columns.union(sources[feature])
            if columns not in seen:
                seen.add(columns)
                yield columns
