"""The specification of a member's passes, in plain torch.

Rows descend all trees level by level, as a list of visits, so the work follows the nodes reached.
Every term of a sum is first rounded to a grid, so no order matters. A grid is a float, or a tensor
with one for each output.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from tabdet.exact.primitives import Values
from tabdet.exact.scatters import add_at, put_at
from tabdet.exact.sums import snap
from tabdet.soft.gates import Gates, Grids, blend, divide, position, position_gradient
from tabdet.soft.layout import Trees


class _Visits(NamedTuple):
    node: Tensor
    row: Tensor
    output: Tensor
    reach: Tensor

    def take(self, chosen: Tensor) -> _Visits:
        return _Visits._make(each.index_select(0, chosen) for each in self)


class _Level(NamedTuple):
    order: Tensor  # (visits,): where the visits of leaves, and then those of splits, are among all
    leaves: _Visits
    splits: _Visits
    at: Tensor  # (visits of splits,): positions
    goes_on: Tensor  # where the next level's visits are among the left children and the right ones


def positions(trees: Trees, gates: Gates, slot: Tensor, x: Tensor) -> Tensor:
    """The gate positions of feature values `x` in the splits numbered `slot`."""
    sets = trees.category_set[slot]
    cell = torch.where((sets > 0) & (x >= x), x + 1.0, 0.0).long()
    at = position(x, gates.cut[slot], gates.steepness[slot], trees.missing[slot])
    return torch.where(sets > 0, trees.goes_right[sets, cell].double() - 0.5, at)


def add_scores(trees: Trees, gates: Gates, grid: Values, X: Tensor, scores: Tensor) -> None:
    """X is (rows, features), and `scores` (rows, outputs)."""
    for _, leaves, *_ in _descend(trees, gates, X):
        terms = snap(leaves.reach * gates.value[trees.slot[leaves.node]], _for(leaves, grid))
        add_at(scores.view(-1), leaves.row * scores.shape[1] + leaves.output, terms)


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
    for order, leaves, splits, at, goes_on in reversed(levels):
        flow = upstream[leaves.row, leaves.output] * leaves.reach
        add_at(sums[:, 0], leaves.node, snap(flow, _for(leaves, grids.leaves)))
        left, right = _placed(values, goes_on, 2 * len(at)).view(2, len(at))
        flow = upstream[splits.row, splits.output] * splits.reach
        d_at, grid = position_gradient(left, right, at, flow), _for(splits, grids.splits)
        add_at(sums[:, 0], splits.node, snap(d_at, grid))
        add_at(sums[:, 1], splits.node, snap(d_at * at, grid))
        if to_inputs is not None:
            (factors, row_grids, gradient), slot = to_inputs, trees.slot[splits.node]
            terms = snap(d_at * factors[slot], row_grids[splits.row])
            add_at(gradient.view(-1), splits.row * X.shape[1] + trees.feature[slot], terms)
        values = torch.cat([gates.value[trees.slot[leaves.node]], blend(left, right, at)])
        values = _placed(values, order, len(order))


def _for(visits: _Visits, grid: Values) -> Values:
    return grid[visits.output] if isinstance(grid, Tensor) else grid


def _placed(values: Tensor, places: Tensor, length: int) -> Tensor:
    return put_at(values.new_zeros(length), places, values)


def _descend(trees: Trees, gates: Gates, X: Tensor) -> Iterator[_Level]:
    roots, rows = trees.bounds[:-1, None], torch.arange(len(X), device=X.device)
    node, row, output = map(
        torch.flatten, torch.broadcast_tensors(roots, rows, trees.output[:, None])
    )
    visits = _Visits(node, row, output, X.new_ones(len(node)))
    while len(visits.node):
        is_leaf = trees.left[visits.node] == visits.node
        ends, forks = is_leaf.nonzero()[:, 0], (~is_leaf).nonzero()[:, 0]
        splits = visits.take(forks)
        slot, left = trees.slot[splits.node], trees.left[splits.node]
        at = positions(trees, gates, slot, X[splits.row, trees.feature[slot]])
        reach = torch.cat(divide(splits.reach, at))
        goes_on = (reach > 0).nonzero()[:, 0]
        yield _Level(torch.cat([ends, forks]), visits.take(ends), splits, at, goes_on)
        children = torch.cat([left, left + 1]), splits.row.repeat(2), splits.output.repeat(2)
        visits = _Visits(*children, reach).take(goes_on)
