"""Leaf values for losses that one Newton step does not suit, set once a tree has its shape."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.cuda.elementwise import evaluate
from tabdet.exact import sums
from tabdet.exact.elementary import power_of_two, to_integer
from tabdet.exact.primitives import Values, maximum, where
from tabdet.exact.scatters import add_at
from tabdet.exact.transfers import sent
from tabdet.objectives.base import Objective
from tabdet.parallel import workers
from tabdet.trees.growth_rules import Tree, leaf_value, soft_threshold, states_of, step_unit

_SIGN = 2**23  # of a residual's key, which has the leading 24 bits of its float32
_MOST_BACKTRACKS = 12
_FULL_PENALTY_FROM = 1 / 8  # a mean Hessian; those of rows near their targets are about 1


class Rows(NamedTuple):
    leaf: Tensor  # (rows,): a node of the tree
    raw: Tensor  # (outputs, rows)
    y: Tensor
    weight: Tensor  # (rows,), 0 where the member does not train
    output: int  # that the tree is for
    grown_at: Tensor | None = None  # `raw` before this round's trees for other outputs, if any


def refit_and_add(
    tree: Tree,
    rows: Rows,
    objective: Objective,
    directions: list[float] | None,
    l1_of_quantiles: float = 0.0,
) -> Tree:
    """The tree with the values of `objective.leaf_rule`, which are added to the raw scores."""
    nodes, growth = tree.nodes.copy(), tree.growth
    count, l2 = nodes["count"].clip(1), growth.l2 / growth.hessian_scale
    if objective.leaf_rule == "quantile":
        steps = _quantiles(rows, len(nodes), objective.shape, l1_of_quantiles)
        steps = steps * (count / (count + l2))
    else:
        penalty = growth.l2
        if objective.leaf_rule == "reweighted":  # Or it would over-shrink outliers' leaves.
            mean_hessian = nodes["hessian"] / count / growth.hessian_scale
            penalty = penalty * np.minimum(1.0, mean_hessian / _FULL_PENALTY_FROM)
        descent = _shrunk(-nodes["gradient"], growth.l1)
        steps = descent / np.maximum(nodes["hessian"] + penalty, 1.0) * step_unit(growth)
        steps = steps.clip(-growth.max_step, growth.max_step)
        if objective.leaf_rule == "backtracking":
            steps = _backtrack(steps, rows, objective, min(1.0, 2 * growth.learning_rate))
    if directions is not None:
        steps = _make_monotone(nodes, steps, directions)
    # Setting both bounds to the step forces `leaf_value` to use it.
    nodes["lowest"] = nodes["highest"] = steps / step_unit(growth) + 0.0
    rows.raw[rows.output] += _by_row(leaf_value(*states_of(nodes), growth).numpy(), rows.leaf)
    return tree._replace(nodes=nodes)


def without_effect(tree: Tree) -> Tree:
    """The tree's root alone, as a leaf of value 0."""
    root = tree.nodes[:1].copy()
    root["left"] = root["lowest"] = root["highest"] = 0
    return Tree(root, tree.right_sets[:0], tree.growth)


def _shrunk(totals: np.ndarray, l1: float) -> np.ndarray:
    """float64, which holds these integers exactly."""
    return soft_threshold(torch.from_numpy(totals).double(), l1).numpy() if l1 else totals + 0.0


def _quantiles(rows: Rows, n_nodes: int, level: float, l1: float = 0.0) -> np.ndarray:
    """(nodes,): each leaf's weighted quantile of residuals; of several, the one nearest to 0.
    An L1 penalty moves it towards 0, past rows whose weights add up to `l1`.

    It is found a byte at a time, from histograms of integer weights, which workers can add up.
    """
    leaf, weight = rows.leaf, _as_integers(rows.weight)
    if l1:
        l1 *= _unit_count(*_range_of(rows.weight)).item()
    residuals = (rows.y[rows.output] - rows.raw[rows.output]).clamp(-1e38, 1e38)
    keys = evaluate(_key, residuals.float().view(torch.int32), dtype=torch.int64)
    found, each = np.zeros(n_nodes, np.int64), np.arange(n_nodes)
    for shift in (16, 8, 0):
        cells = weight.new_zeros(n_nodes * 256)
        add_at(cells, evaluate(_cell, leaf, keys, shift, dtype=torch.int64), weight)
        histogram = workers.total(cells).view(n_nodes, 256).numpy(force=True)
        running = histogram.cumsum(1)
        if shift == 16:
            wanted = np.rint(running[:, -1] * level).astype(np.int64)
            negative = running[:, (_SIGN >> 16) - 1]
            wanted = negative + np.rint(_shrunk(wanted - negative, l1)).astype(np.int64)
            is_zero, wanted = wanted == negative, wanted + (wanted < negative)
        byte = (running >= wanted[:, None]).argmax(1)
        wanted, found = wanted - (running - histogram)[each, byte], found * 256 + byte
        if shift:
            stays = (keys >> shift == _by_row(found, leaf)).nonzero()[:, 0]
            leaf, weight, keys = leaf[stays], weight[stays], keys[stays]
    sizes = np.where(is_zero, 0, abs(found - _SIGN) << 8).astype(np.int32).view(np.float32)
    return np.where(found < _SIGN, -sizes, sizes).astype(np.float64)


def _key(bits: Values) -> Values:
    size = (bits & 0x7FFFFFFF) >> 8
    return where(bits < 0, _SIGN - size, _SIGN + size)


def _cell(leaf: Values, key: Values, shift: Values) -> Values:
    return leaf * 256 + ((key >> shift) & 255)


def _backtrack(steps: np.ndarray, rows: Rows, objective: Objective, share: float) -> np.ndarray:
    """Shrink each leaf's step until this `share` of it no longer raises the leaf's loss."""
    origin = rows.raw if rows.grown_at is None else rows.grown_at
    before, raw = objective.losses(origin, rows.y, rows.weight), origin.clone()
    for _ in range(_MOST_BACKTRACKS):
        raw[rows.output] = origin[rows.output] + _by_row(steps * share, rows.leaf)
        changes = objective.losses(raw, rows.y, rows.weight) - before
        changes = torch.where(changes < 1e100, changes, 1e100).clamp(min=-1e100)  # also for NaN
        totals = add_at(rows.leaf.new_zeros(len(steps)), rows.leaf, _as_integers(changes))
        rises = workers.total(totals).numpy(force=True) > 0
        if not rises.any():
            return steps
        steps = np.where(rises, steps * 0.25, steps)
    return np.where(rises, 0.0, steps)


def _by_row(by_node: np.ndarray, leaf: Tensor) -> Tensor:
    return sent(torch.from_numpy(by_node), leaf.device)[leaf]


def _as_integers(values: Tensor) -> Tensor:
    """Quantise to int64, coarsely enough that the sum over all workers is exact in float64."""
    return evaluate(_in_units, values, *_range_of(values), dtype=torch.int64)


def _range_of(values: Tensor) -> tuple[Tensor, int]:
    """The largest magnitude, and the bits that it may have."""
    return workers.highest(values.abs()[:, None]), sums.sum_bits(workers.count(len(values)))


def _unit_count(peak: Values, bits: Values) -> Values:
    """The integer that stands for 1."""
    return power_of_two(bits - sums.exponent_above(maximum(peak, 1e-200)))


def _in_units(values: Values, peak: Values, bits: Values) -> Values:
    return to_integer(values * _unit_count(peak, bits))


def _make_monotone(nodes: np.ndarray, steps: np.ndarray, directions: list[float]) -> np.ndarray:
    """Clip the steps, so that a constrained split's midpoint separates its two subtrees."""
    steps, count = steps.copy(), nodes["count"]
    splits = [(parent, int(nodes["left"][parent])) for parent in np.flatnonzero(nodes["left"])]
    for parent, left in reversed(splits):  # Children come after their parents.
        total = steps[left] * count[left] + steps[left + 1] * count[left + 1]
        steps[parent] = total / count[parent]
    lowest, highest = np.full(len(nodes), -np.inf), np.full(len(nodes), np.inf)
    for parent, left in splits:
        lowest[left : left + 2], highest[left : left + 2] = lowest[parent], highest[parent]
        if direction := directions[nodes["column"][parent]]:
            sides = steps[left : left + 2].clip(lowest[parent], highest[parent])
            middle = sides[0] * 0.5 + sides[1] * 0.5
            highest[left + (direction < 0)] = lowest[left + (direction > 0)] = middle
    return steps.clip(lowest, highest)
