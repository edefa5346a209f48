"""The specification of a member's passes, in plain torch.

Rows descend all trees level by level, as a list of visits, so the work follows the nodes reached.
Every term of a sum is first rounded to a grid, so no order matters.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.exact.sums import snap
from tabdet.soft.gates import Gates, Grids, blend, divide, position, position_gradient
from tabdet.soft.layout import Trees


class _Visits(NamedTuple):
    node: Tensor
    row: Tensor
    output: Tensor
    reach: Tensor

    def take(self, chosen: Tensor) -> _Visits:
        return _Visits._make(each[chosen] for each in self)


class _Level(NamedTuple):
    is_leaf: Tensor  # (visits,)
    leaves: _Visits
    splits: _Visits
    at: Tensor  # (visits of splits,): positions
    goes_on: Tensor  # (2 * visits of splits,): to the left children, then to the right ones


def positions(trees: Trees, gates: Gates, slot: Tensor, x: Tensor) -> Tensor:
    """The gate positions of feature values `x` in the splits numbered `slot`."""
    sets = trees.category_set[slot]
    cell = torch.where((sets > 0) & (x >= x), x + 1.0, 0.0).long()
    at = position(x, gates.cut[slot], gates.steepness[slot], trees.missing[slot])
    return torch.where(sets > 0, trees.goes_right[sets, cell].double() - 0.5, at)


def add_scores(trees: Trees, gates: Gates, grid: float, X: Tensor, scores: Tensor) -> None:
    """X is (rows, features), and `scores` (rows, outputs)."""
    for _, leaves, *_ in _descend(trees, gates, X):
        terms = snap(leaves.reach * gates.value[trees.slot[leaves.node]], grid)
        scores.view(-1).index_add_(0, leaves.row * scores.shape[1] + leaves.output, terms)


def add_gradients(
    trees: Trees,
    gates: Gates,
    grids: Grids,
    X: Tensor,
    upstream: Tensor,
    sums: Tensor,
    to_inputs: tuple[Tensor, Tensor, Tensor] | None,
) -> None:
    """Add to `sums` (nodes, 2): for a leaf, the gradient of its value; for a split, the gradient of
    its position, and that times the position. `to_inputs` holds a factor for each split, each row's
    grid, and the tensor that receives the gradient of X."""
    levels, values = list(_descend(trees, gates, X)), X.new_zeros(0)
    for is_leaf, leaves, splits, at, goes_on in reversed(levels):
        flow = upstream[leaves.row, leaves.output] * leaves.reach
        sums[:, 0].index_add_(0, leaves.node, snap(flow, grids.leaves))
        children = X.new_zeros(len(goes_on))
        children[goes_on] = values
        left, right = children.view(2, len(at))
        flow = upstream[splits.row, splits.output] * splits.reach
        d_at = position_gradient(left, right, at, flow)
        sums.index_add_(0, splits.node, snap(torch.stack([d_at, d_at * at], 1), grids.splits))
        if to_inputs is not None:
            (factors, row_grids, gradient), slot = to_inputs, trees.slot[splits.node]
            terms = snap(d_at * factors[slot], row_grids[splits.row])
            gradient.view(-1).index_add_(0, splits.row * X.shape[1] + trees.feature[slot], terms)
        values = X.new_zeros(len(is_leaf))
        values[is_leaf] = gates.value[trees.slot[leaves.node]]
        values[~is_leaf] = blend(left, right, at)


def _descend(trees: Trees, gates: Gates, X: Tensor) -> Iterator[_Level]:
    n_rows, n_trees = len(X), len(trees.output)
    node, output = (each.repeat_interleave(n_rows) for each in (trees.bounds[:-1], trees.output))
    rows = torch.arange(n_rows, device=X.device).repeat(n_trees)
    visits = _Visits(node, rows, output, X.new_ones(len(node)))
    while len(visits.node):
        is_leaf = trees.left[visits.node] == visits.node
        splits = visits.take(~is_leaf)
        slot, left = trees.slot[splits.node], trees.left[splits.node]
        at = positions(trees, gates, slot, X[splits.row, trees.feature[slot]])
        reach = torch.cat(divide(splits.reach, at))
        yield _Level(is_leaf, visits.take(is_leaf), splits, at, reach > 0)
        children = torch.cat([left, left + 1]), splits.row.repeat(2), splits.output.repeat(2)
        visits = _Visits(*children, reach).take(reach > 0)
