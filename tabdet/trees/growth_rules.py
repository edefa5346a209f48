"""The settings for growing one tree, and the formulas that all growers share.

Gradients and Hessians are rounded to integers, so histograms add, subtract and travel between
workers exactly. A histogram cell holds the sums of gradients and of Hessians, and the count of
rows, as int64 words. A narrow cell has two, with the count in the high bits of the Hessians' word.
A wide cell has three. `fixed_point.py` chooses between them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, routine
from tabdet.exact.elementary import to_integer, to_real
from tabdet.exact.primitives import Values, absolute, clamp, maximum, where
from tabdet.exact.rng import draw, is_chosen
from tabdet.exact.sums import snap

N_BINS = 256
NARROW, WIDE = 2, 3  # words in a cell

Sums = tuple[Values, Values, Values]  # of gradients, of Hessians and of rows

# Rounding alone can make a split of identical rows look better than their parent by this much.
_NOISE = 1 / 2**40
_CATEGORY_PRIOR_ROWS = 10.0

# A tree's node. The root is node 0, and the right child follows the left one.
NODE = np.dtype(
    [
        ("gradient", np.int64),
        ("hessian", np.int64),
        ("count", np.int64),
        ("key", np.int64),  # for random draws: a hash of the path, whatever the order of growth
        ("depth", np.int32),
        ("left", np.int32),  # 0 in a leaf
        ("lowest", np.float64),  # Monotone constraints bound the Newton steps of all leaves below.
        ("highest", np.float64),
        # The best split, found when the node is made and used if the node is ever split:
        ("gain", np.float64),
        ("column", np.int32),
        ("threshold", np.int16),  # the last bin to go left; for a category, the last rank
        ("missing_right", np.int16),
        ("left_gradient", np.int64),
        ("left_hessian", np.int64),
        ("left_count", np.int64),
    ],
    align=True,
)


class Tree(NamedTuple):
    nodes: np.ndarray  # (nodes,) of NODE
    right_sets: np.ndarray  # (splits of categories, N_BINS / 8): bit masks, in their nodes' order
    growth: Growth


class Growth(NamedTuple):
    """Everything about one tree's growth that is not data."""

    row_source: int
    row_threshold: int
    column_source: int
    n_drawn_columns: int
    max_leaves: int
    max_depth: int
    min_rows: int
    cell_words: int
    count_shift: int  # where the count starts in a cell's last word
    gradient_scale: float  # integer units in a gradient of 1
    hessian_scale: float
    l2: float  # in integer units of the Hessian
    learning_rate: float
    max_step: float
    largest_leaf: float
    leaf_grid: float  # as `snap` takes it
    draws_thresholds: bool
    is_constrained: bool  # by monotone bounds or by `l1`, which only `constrained_score` heeds
    l1: float = 0.0  # in integer units of the gradient
    min_gain: float = 0.0  # in those of a score


@formula
def quantise(gradient: Values, hessian: Values, growth: Growth) -> tuple[Values, Values]:
    """No Hessian rounds to 0, so a leaf's sum of them is never 0."""
    units = to_integer(gradient * growth.gradient_scale)
    return units, to_integer(maximum(hessian * growth.hessian_scale, 1.0))


@formula
def in_bag(keys: Values, growth: Growth) -> Values:
    return is_chosen(growth.row_source, keys, growth.row_threshold)


@formula
def lot_of_column(key: Values, column: Values, n_left: Values) -> Values:
    """Selection sampling: each column in turn is drawn if this is below the number still wanted.
    `n_left` counts it and those to come."""
    return ((draw(key, column) & 0xFFFFFFFF) * n_left) >> 32


@formula
def unpack(first: Values, second: Values, last: Values, growth: Growth) -> Sums:
    """From the words of a cell, or of a sum of cells. A narrow cell's second word is its last."""
    mask = where(growth.cell_words == NARROW, (1 << growth.count_shift) - 1, -1)
    return first, second & mask, last >> growth.count_shift


@formula
def minus(whole: Sums, part: Sums) -> Sums:
    return whole[0] - part[0], whole[1] - part[1], whole[2] - part[2]


@formula
def sums_of(node: np.void) -> Sums:
    return node["gradient"], node["hessian"], node["count"]


@formula
def can_split(count: Values, depth: Values, growth: Growth) -> Values:
    return (depth < growth.max_depth) & (count >= 2 * growth.min_rows)


@formula
def random_threshold(key: Values, column: Values, lowest: Values, highest: Values) -> Values:
    """A bin from `lowest` up to, but if they differ not including, `highest`."""
    word = (draw(key, column) >> 32) & 0xFFFFFFFF
    return lowest + ((word * (highest - lowest)) >> 32)


@formula
def _if_large_enough(score: Values, left: Sums, right: Sums, growth: Growth) -> Values:
    return where(((left[2] - growth.min_rows) | (right[2] - growth.min_rows)) >= 0, score, -np.inf)


@formula
def score_of_sides(
    left_slope: Values, left_curve: Values, right_slope: Values, right_curve: Values, growth: Growth
) -> Values:
    left_curve, right_curve = left_curve + growth.l2, right_curve + growth.l2
    both = left_slope * left_slope * right_curve + right_slope * right_slope * left_curve
    return both / (left_curve * right_curve)


@formula
def split_score(left: Sums, whole: Sums, growth: Growth) -> Values:
    """G**2 / (H + l2) added over both sides, or -inf if a side has too few rows."""
    right = minus(whole, left)
    reals = to_real(left[0]), to_real(left[1]), to_real(right[0]), to_real(right[1])
    return _if_large_enough(score_of_sides(*reals, growth), left, right, growth)


@formula
def soft_threshold(x: Values, l1: Values) -> Values:
    """Nearer to 0 by `l1`, but not beyond it."""
    return x - clamp(x, 0 - l1, l1)


@formula
def bounded_step(
    sums: Sums, lowest: Values, highest: Values, growth: Growth
) -> tuple[Values, Values]:
    """Newton's step within its bounds, and its score, which is twice the fall of the penalised
    loss. If neither bound applies, that is max(|G| - l1, 0)**2 / (H + l2)."""
    descent, curve = to_real(0 - sums[0]), maximum(to_real(sums[1]) + growth.l2, 1.0)
    step = clamp(soft_threshold(descent, growth.l1) / curve, lowest, highest)
    return step, (descent + descent - curve * step) * step - absolute(step) * (growth.l1 * 2.0)


@formula
def constrained_score(
    left: Sums, whole: Sums, lowest: Values, highest: Values, direction: Values, growth: Growth
) -> Values:
    """`split_score` with bounded steps, or -inf if they go against `direction` (1, -1 or 0)."""
    right = minus(whole, left)
    left_step, left_score = bounded_step(left, lowest, highest, growth)
    right_step, right_score = bounded_step(right, lowest, highest, growth)
    score = where((right_step - left_step) * direction >= 0.0, left_score + right_score, -np.inf)
    return _if_large_enough(score, left, right, growth)


@formula
def score_to_beat(sums: Sums, lowest: Values, highest: Values, growth: Growth) -> Values:
    """A split's gain counts from this. Its score must exceed this plus `min_gain`."""
    score = bounded_step(sums, lowest, highest, growth)[1]
    return score + absolute(score) * _NOISE


@formula
def category_key(level: Sums, node: Sums) -> Values:
    """What a node's categories are ranked by: their Newton step, shrunk for few rows."""
    prior = to_real(node[1]) / to_real(node[2]) * _CATEGORY_PRIOR_ROWS
    return to_real(level[0]) / (to_real(level[1]) + prior)


@formula
def is_ranked(level: Sums, growth: Growth) -> Values:
    """Categories with too few rows to fill a leaf are not ranked, but count as missing."""
    return level[2] >= growth.min_rows


@formula
def step_unit(growth: Growth) -> Values:
    """The change of raw score that a step of 1 between integer sums stands for."""
    return growth.hessian_scale / growth.gradient_scale


@formula
def leaf_value(sums: Sums, lowest: Values, highest: Values, growth: Growth) -> Values:
    step = bounded_step(sums, lowest, highest, growth)[0] * step_unit(growth)
    value = clamp(step, 0.0 - growth.max_step, growth.max_step) * growth.learning_rate
    return snap(clamp(value, 0.0 - growth.largest_leaf, growth.largest_leaf), growth.leaf_grid)


def states_of(nodes: np.ndarray) -> tuple[Sums, Tensor, Tensor]:
    """The nodes' sums and bounds as tensors, as `leaf_value` and `score_to_beat` take them."""
    names = "gradient", "hessian", "count", "lowest", "highest"
    gradient, hessian, count, lowest, highest = (torch.from_numpy(nodes[n].copy()) for n in names)
    return (gradient, hessian, count), lowest, highest


@routine
def start_leaf(nodes: np.ndarray, index: int, sums: Sums, depth: int, key: int) -> None:
    node = nodes[index]
    node["gradient"], node["hessian"], node["count"] = sums
    node["depth"], node["key"] = depth, key
    node["left"], node["gain"], node["lowest"], node["highest"] = 0, 0.0, -np.inf, np.inf


@routine
def add_children(
    nodes: np.ndarray, parent: int, left: int, direction: float, growth: Growth
) -> None:
    """Under a monotone constraint, the midpoint of the children's steps bounds their subtrees."""
    node = nodes[parent]
    node["left"] = left
    sums = node["left_gradient"], node["left_hessian"], node["left_count"]
    depth, key = node["depth"] + 1, int(node["key"])
    start_leaf(nodes, left, sums, depth, draw(key, -1))
    start_leaf(nodes, left + 1, minus(sums_of(node), sums), depth, draw(key, -2))
    lowest, highest, middle = node["lowest"], node["highest"], 0.0
    for index in range(left, left + 2):
        child = nodes[index]
        child["lowest"], child["highest"] = lowest, highest
        middle += bounded_step(sums_of(child), lowest, highest, growth)[0] * 0.5
    if direction:
        nodes[left + int(direction < 0)]["highest"] = middle
        nodes[left + int(direction > 0)]["lowest"] = middle


def to_state(trees: Sequence[Tree]) -> dict[str, Any]:
    """As tensors and plain values, which a checkpoint can hold without pickled code."""
    nodes = np.frombuffer(b"".join(tree.nodes.data for tree in trees), np.uint8)
    sets = [np.empty((0, N_BINS // 8), np.uint8), *(tree.right_sets for tree in trees)]
    return {
        "nodes": torch.from_numpy(nodes.copy()),
        "sets": torch.from_numpy(np.concatenate(sets)),
        "sizes": [(len(tree.nodes), len(tree.right_sets)) for tree in trees],
        "growth": [tuple(tree.growth) for tree in trees],
    }


def from_state(state: dict[str, Any]) -> list[Tree]:
    nodes = np.frombuffer(state["nodes"].numpy().tobytes(), NODE)
    sets, trees = state["sets"].numpy(), []
    for (n_nodes, n_sets), growth in zip(state["sizes"], state["growth"], strict=True):
        trees.append(Tree(nodes[:n_nodes], sets[:n_sets], Growth(*growth)))
        nodes, sets = nodes[n_nodes:], sets[n_sets:]
    return trees
