"""The nodes of hard or soft trees, with their rules in own units and their leaves as raw scores."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.learning.fitted import Fitted
from tabdet.readable.features import Feature, features_of, output_names
from tabdet.soft.forest import SoftForest
from tabdet.soft.gates import Gates
from tabdet.table.matrix import Values, dense
from tabdet.trees import node_rules, reached_leaves
from tabdet.trees.forest import Forest
from tabdet.trees.growth_rules import N_BINS

_SPLITS_AT_ONCE = 4096  # Each takes some kilobytes on the way.


class Rule(NamedTuple):
    """A row goes left if its value is at most `threshold`, or its level is in `left_levels`. With
    neither, the rule only parts missing values from all others."""

    feature: Feature
    missing: str  # "left" or "right", for unseen levels too
    threshold: Any = None
    width: Any = 0.0
    left_levels: tuple[str, ...] | None = None
    right_levels: tuple[str, ...] | None = None


class Node(NamedTuple):
    depth: int
    left: int | None  # among the tree's nodes; the right child is the next
    rule: Rule | None
    value: float  # NaN but for a leaf
    gain: float  # NaN for a leaf
    n_rows: int


class Tree(NamedTuple):
    member: int
    round: int
    output: int
    nodes: list[Node]


class ReadableForest:
    """`base` and the leaves that a row reaches add up to its raw scores."""

    def __init__(self, fitted: Fitted) -> None:
        module: Any = fitted.module
        self.is_soft = isinstance(module, SoftForest)
        forest: Forest = module._with_learnt_leaves() if self.is_soft else module
        self.base: list[float] = (forest.center + forest.unit * forest.start).tolist()
        self.outputs = output_names(fitted.target)
        self._forest, self._features = forest, features_of(forest, fitted.encoding)
        self._bounds = [*forest.root.tolist(), len(forest.left)]
        self._cuts, self._widths = _gates(module, forest)
        self._sides = _sides_by_set(forest)
        self._leaf_units = (forest.unit / forest.n_members).tolist()
        self._rounds = torch.empty_like(forest.member, dtype=torch.int64)
        for member in range(forest.n_members):
            own = forest.member == member
            self._rounds[own] = torch.arange(int(own.sum())) // len(self.base)
        # Many splits are equal, and they share a rule, whose lists of levels may be long.
        self._by_number, self._by_subset = cache(self._number_rule), cache(self._subset_rule)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __iter__(self) -> Iterator[Tree]:
        return map(self.tree, range(len(self)))

    def tree(self, number: int) -> Tree:
        forest, (root, end) = self._forest, self._bounds[number : number + 2]
        output, depths, nodes = int(forest.output[number]), [0] * (end - root), []
        parts = forest.left, forest.value, forest.gain, forest.count, forest.category_set
        rules = forest.feature, self._cuts, self._widths, forest.missing_right
        rows = zip(*(part[root:end].tolist() for part in (*parts, *rules)), strict=True)
        for at, (child, value, gain, count, subset, feature, *cut) in enumerate(rows):
            if (left := child - root) == at:
                value *= self._leaf_units[output]
                nodes.append(Node(depths[at], None, None, value, math.nan, count))
                continue
            depths[left] = depths[left + 1] = depths[at] + 1
            if subset:
                rule = self._by_subset(feature, self._sides[subset].tobytes())
            else:
                rule = self._by_number(feature, *cut)
            nodes.append(Node(depths[at], left, rule, math.nan, gain, count))
        return Tree(int(forest.member[number]), int(self._rounds[number]), output, nodes)

    def _subset_rule(self, at: int, sides: bytes) -> Rule:
        feature = self._features[at]
        # A level without a rank is missing.
        cells = np.nan_to_num(feature.by_level + 1).astype(int)
        return _by_levels(feature, np.frombuffer(sides, bool)[cells])

    def _number_rule(self, at: int, cut: float, width: float, missing_right: int) -> Rule:
        feature = self._features[at]
        rule = Rule(feature, "right" if missing_right else "left")
        if feature.levels:
            numbers = feature.by_level
            rule = _by_levels(feature, np.where(numbers == numbers, numbers > cut, missing_right))
        if math.isinf(cut):
            return rule
        if feature.is_ordered and not width and rule.left_levels:
            return rule._replace(threshold=rule.left_levels[-1])
        return rule._replace(threshold=feature.value(cut), width=feature.span(width))


def leaves_reached(module: Forest | SoftForest, X: Values) -> Tensor:
    """(rows, trees): where the nodes' rules send each row, whatever their widths."""
    if isinstance(module, Forest):
        return reached_leaves.of_forest(module, X)
    return reached_leaves.with_cuts(module._source, _gates(module, module._source)[0], dense(X))


def _by_levels(feature: Feature, goes_right: np.ndarray) -> Rule:
    """`goes_right` is for each level, and then for missing ones."""
    levels, right = np.array(feature.levels, object), goes_right[:-1].astype(bool)
    missing = "right" if goes_right[-1] else "left"
    return Rule(feature, missing, None, 0.0, tuple(levels[~right]), tuple(levels[right]))


def _sides_by_set(forest: Forest) -> np.ndarray:
    """`node_rules.sides_by_rank` for each of the forest's category sets."""
    sides = torch.zeros(len(forest.category_sets), N_BINS, dtype=torch.uint8)
    for splits in forest.category_set.nonzero()[:, 0].split(_SPLITS_AT_ONCE):
        sides[forest.category_set[splits]] = node_rules.sides_by_rank(forest, splits)
    return sides.numpy()


@torch.no_grad()
def _gates(module: Forest | SoftForest, forest: Forest) -> tuple[Tensor, Tensor]:
    """Each node's cut and width in the model's units. They mean something for splits of numbers."""
    cuts = node_rules.cuts(forest, torch.arange(len(forest.left)))
    widths = torch.zeros_like(cuts)
    if isinstance(module, SoftForest):
        for layout, weights in zip(module._layouts, module._flat_weights(), strict=True):
            gates = Gates.of(layout, weights)
            cuts[layout.splits], widths[layout.splits] = gates.cut, gates.steepness.reciprocal()
    return cuts, widths
