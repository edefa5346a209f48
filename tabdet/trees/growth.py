"""The terms of growing one tree, and the formulas that both growers share.

Gradients and Hessians are rounded to integers, so histograms add, subtract and travel between
workers exactly. A histogram cell is two int64 words: the sum of gradients, and the `mass`, which
holds the row count in its high bits and the sum of Hessians in its low ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, routine
from tabdet.exact.elementary import ROUNDER, power_of_two
from tabdet.exact.primitives import Values, absolute, clamp, from_bits, maximum, to_bits, where
from tabdet.exact.streams import draw, is_chosen
from tabdet.exact.sums import exponent_above, snap

MAX_ROWS = 2**27 - 1  # beyond this a mass has too few bits left for Hessians
N_BINS = 256

# Leaf values lie on this grid and within this bound, so a million of them add up exactly.
LEAF_GRID = ROUNDER / 2**26
_LARGEST_LEAF = 128.0
_ROUNDER_BITS = to_bits(ROUNDER)
# Rounding alone can make a split of identical rows look better than their parent by this much.
_NOISE = 1 / 2**40
_CATEGORY_PRIOR_ROWS = 10.0

# A tree's node. The root is node 0, and the right child follows the left one.
NODE = np.dtype(
    [
        ("gradient", np.int64),
        ("mass", np.int64),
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
        ("left_mass", np.int64),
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
    count_shift: int  # mass = count << count_shift | Hessian
    gradient_scale: float  # integer units in a gradient of 1
    hessian_scale: float
    l2: float  # in integer units of the Hessian
    learning_rate: float
    max_step: float
    draws_thresholds: bool
    is_constrained: bool


def fixed_point(n_rows: int, gradient_peak: float, hessian_peak: float) -> tuple[int, float, float]:
    """`count_shift` and the two scales, such that no sum over `n_rows` leaves its field."""
    count_bits = n_rows.bit_length()
    bits = min(30, 51 - count_bits)  # A row's integers fit int32, and any sum fits a float64.
    hessian_bits = min(bits, 63 - 2 * count_bits)
    return (
        63 - count_bits,
        power_of_two(bits - exponent_above(max(gradient_peak, 1e-20))),
        power_of_two(hessian_bits - exponent_above(max(hessian_peak, 1e-20))),
    )


@formula
def to_integer(x: Values) -> Values:
    """The nearest int64, for |x| < 2**51. Unlike a cast, it has vector instructions everywhere."""
    return to_bits(x + ROUNDER) - _ROUNDER_BITS


@formula
def to_real(integer: Values) -> Values:
    return from_bits(integer + _ROUNDER_BITS) - ROUNDER


@formula
def quantise(gradient: Values, hessian: Values, growth: Growth) -> tuple[Values, Values]:
    """No Hessian rounds to 0, so a leaf's sum of them is never 0."""
    return (
        to_integer(gradient * growth.gradient_scale),
        to_integer(maximum(hessian * growth.hessian_scale, 1.0)),
    )


@formula
def in_bag(keys: Values, growth: Growth) -> Values:
    return is_chosen(growth.row_source, keys, growth.row_threshold)


@formula
def is_drawn(key: Values, column: int, n_columns: int, n_wanted: Values) -> Values:
    """Asked of each column in turn, this makes every subset of a size equally likely."""
    return ((draw(key, column) & 0xFFFFFFFF) * (n_columns - column)) >> 32 < n_wanted


@routine
def draw_columns(key: int, growth: Growth, drawn: np.ndarray) -> None:
    n_wanted = growth.n_drawn_columns
    for column in range(len(drawn)):
        drawn[column] = n_wanted == len(drawn) - column or is_drawn(
            key, column, len(drawn), n_wanted
        )
        n_wanted -= int(drawn[column])


@formula
def hessian_of(mass: Values, growth: Growth) -> Values:
    return to_real(mass & ((1 << growth.count_shift) - 1))


@formula
def count_of(mass: Values, growth: Growth) -> Values:
    return mass >> growth.count_shift


@formula
def can_split(mass: int, depth: int, growth: Growth) -> bool:
    return depth < growth.max_depth and count_of(mass, growth) >= 2 * growth.min_rows


@formula
def random_threshold(key: Values, column: Values, lowest: Values, highest: Values) -> Values:
    """A bin from `lowest` up to, but if they differ not including, `highest`."""
    word = (draw(key, column) >> 32) & 0xFFFFFFFF
    return lowest + ((word * (highest - lowest)) >> 32)


@formula
def _if_large_enough(
    score: Values, left_mass: Values, right_mass: Values, growth: Growth
) -> Values:
    least = growth.min_rows << growth.count_shift
    return where(((left_mass - least) | (right_mass - least)) >= 0, score, -np.inf)


@formula
def split_score(
    left_gradient: Values, left_mass: Values, gradient: Values, mass: Values, growth: Growth
) -> Values:
    """G**2 / (H + l2) added over both sides, or -inf if a side has too few rows."""
    right_mass = mass - left_mass
    left, right = to_real(left_gradient), to_real(gradient - left_gradient)
    left_curve = hessian_of(left_mass, growth) + growth.l2
    right_curve = hessian_of(right_mass, growth) + growth.l2
    score = (left * left * right_curve + right * right * left_curve) / (left_curve * right_curve)
    return _if_large_enough(score, left_mass, right_mass, growth)


@formula
def bounded_step(
    gradient: Values, mass: Values, lowest: Values, highest: Values, growth: Growth
) -> tuple[Values, Values]:
    """Newton's step within its bounds, and its score: G**2 / (H + l2) if they are slack."""
    descent, curve = to_real(0 - gradient), maximum(hessian_of(mass, growth) + growth.l2, 1.0)
    step = clamp(descent / curve, lowest, highest)
    return step, (descent + descent - curve * step) * step


@formula
def constrained_score(
    left_gradient: Values,
    left_mass: Values,
    gradient: Values,
    mass: Values,
    lowest: Values,
    highest: Values,
    direction: Values,
    growth: Growth,
) -> Values:
    """`split_score` with bounded steps, or -inf if they go against `direction` (1, -1 or 0)."""
    right_gradient, right_mass = gradient - left_gradient, mass - left_mass
    left_step, left_score = bounded_step(left_gradient, left_mass, lowest, highest, growth)
    right_step, right_score = bounded_step(right_gradient, right_mass, lowest, highest, growth)
    score = where((right_step - left_step) * direction >= 0.0, left_score + right_score, -np.inf)
    return _if_large_enough(score, left_mass, right_mass, growth)


@formula
def score_to_beat(
    gradient: Values, mass: Values, lowest: Values, highest: Values, growth: Growth
) -> Values:
    score = bounded_step(gradient, mass, lowest, highest, growth)[1]
    return score + absolute(score) * _NOISE


@formula
def category_pull(gradient: Values, mass: Values, node_mass: Values, growth: Growth) -> Values:
    """What a node's categories are ranked by: their Newton step, shrunk for few rows."""
    prior = hessian_of(node_mass, growth) / count_of(node_mass, growth) * _CATEGORY_PRIOR_ROWS
    return to_real(gradient) / (hessian_of(mass, growth) + prior)


@formula
def is_ranked(mass: Values, growth: Growth) -> Values:
    """Categories with too few rows to fill a leaf are not ranked, but count as missing."""
    return count_of(mass, growth) >= growth.min_rows


@formula
def leaf_value(
    gradient: Values, mass: Values, lowest: Values, highest: Values, growth: Growth
) -> Values:
    unit = growth.hessian_scale / growth.gradient_scale
    step = bounded_step(gradient, mass, lowest, highest, growth)[0] * unit
    value = clamp(step, 0.0 - growth.max_step, growth.max_step) * growth.learning_rate
    return snap(clamp(value, 0.0 - _LARGEST_LEAF, _LARGEST_LEAF), LEAF_GRID)


def states_of(nodes: np.ndarray) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The arguments of `leaf_value` and its like."""
    names = "gradient", "mass", "lowest", "highest"
    gradient, mass, lowest, highest = (torch.from_numpy(nodes[name].copy()) for name in names)
    return gradient, mass, lowest, highest


@routine
def start_leaf(
    nodes: np.ndarray, index: int, gradient: int, mass: int, depth: int, key: int
) -> None:
    node = nodes[index]
    node["gradient"], node["mass"], node["depth"], node["key"] = gradient, mass, depth, key
    node["left"], node["gain"], node["lowest"], node["highest"] = 0, 0.0, -np.inf, np.inf


@routine
def add_children(
    nodes: np.ndarray, parent: int, left: int, direction: float, growth: Growth
) -> None:
    """Under a constraint, a bound midway between the children's steps keeps all below in order."""
    node = nodes[parent]
    node["left"] = left
    gradient, mass, depth = node["left_gradient"], node["left_mass"], node["depth"] + 1
    start_leaf(nodes, left, gradient, mass, depth, draw(int(node["key"]), -1))
    gradient, mass = node["gradient"] - gradient, node["mass"] - mass
    start_leaf(nodes, left + 1, gradient, mass, depth, draw(int(node["key"]), -2))
    lowest, highest, middle = node["lowest"], node["highest"], 0.0
    for index in range(left, left + 2):
        child = nodes[index]
        child["lowest"], child["highest"] = lowest, highest
        middle += bounded_step(child["gradient"], child["mass"], lowest, highest, growth)[0] * 0.5
    if direction:
        nodes[left + int(direction < 0)]["highest"] = middle
        nodes[left + int(direction > 0)]["lowest"] = middle
