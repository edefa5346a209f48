"""CPU kernels for `reference`. A tile of rows visits each node that any of its rows reaches."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, kernel, routine
from tabdet.exact.primitives import Values, where
from tabdet.exact.simd import SIMD_WIDTH, any_true, horizontal_sum, splat
from tabdet.exact.sums import snap
from tabdet.exact.tiles import add, from_tiles, get, put, to_tiles
from tabdet.parallel import threads
from tabdet.soft.gates import Gates, Grids, blend, divide, position, position_gradient
from tabdet.soft.layout import Trees

_BLOCK = 32  # tiles that stay in the cache for all trees
_VISITS_PER_THREAD = 2**13
_ROOT = 1  # Visit 0 stands for every child that no row reaches, and has the value 0.
_Arrays = tuple[np.ndarray, ...]


class _Scratch(NamedTuple):
    """Scratch space for one tile in one tree, indexed by visit (a node that the tile reaches)."""

    node: np.ndarray
    children: np.ndarray  # (visits, 2)
    reach: np.ndarray  # tiles
    at: np.ndarray
    value: np.ndarray
    sums: np.ndarray  # a tile of two slots for each node of the tree, over a block's tiles

    @classmethod
    def new(cls, trees: Any) -> _Scratch:
        size = int(np.diff(trees.bounds).max(initial=0)) + 2
        indices = np.zeros(size, np.uint64), np.zeros((size, 2), np.uint64)
        # torch, unlike NumPy, aligns its memory to a cache line.
        reals = torch.zeros(5, size * SIMD_WIDTH, dtype=torch.float64, device="cpu").numpy()
        return cls(*indices, reals[0], reals[1], reals[2], reals[3:].reshape(-1))


def add_scores(trees: Trees, gates: Gates, grid: float, X: Tensor, scores: Tensor) -> None:
    arrays, tiles, out = (_as_arrays(trees), _as_arrays(gates)), to_tiles(X), to_tiles(scores)
    present = to_tiles(X.new_ones(len(X), 1))

    def run(start: int, stop: int) -> None:
        rows = tuple(each[start:stop] for each in (tiles, present, out))
        _scores_kernel(*arrays, grid, _Scratch.new(arrays[0]), rows)

    threads.over_ranges(run, len(tiles), _VISITS_PER_THREAD // len(trees.left))
    from_tiles(out, scores)


def add_gradients(
    trees: Trees,
    gates: Gates,
    grids: Grids,
    X: Tensor,
    upstream: Tensor,
    sums: Tensor,
    to_inputs: tuple[Tensor, Tensor, Tensor] | None,
) -> None:
    arrays, present = (_as_arrays(trees), _as_arrays(gates)), X.new_ones(len(X), 1)
    factors, row_grids, gradient = to_inputs or (X.new_zeros(0), present[:, 0], present)
    tiled = [to_tiles(each) for each in (X, present, upstream, row_grids[:, None], gradient)]

    def run(start: int, stop: int) -> np.ndarray:
        own, rows = np.zeros(sums.shape), tuple(each[start:stop] for each in tiled)
        _gradients_kernel(*arrays, grids, _Scratch.new(arrays[0]), (factors.numpy(), own), rows)
        return own

    for part in threads.over_ranges(run, len(tiled[0]), _VISITS_PER_THREAD // len(trees.left)):
        sums += torch.from_numpy(part)
    from_tiles(tiled[-1], gradient)


def _as_arrays(tensors: Any) -> Any:
    """Indices become unsigned, since numba checks a signed one at every use."""
    return tensors._make(
        each.numpy().view(np.uint64) if each.dtype == torch.int64 else each.numpy()
        for each in tensors
    )


@kernel
def _scores_kernel(trees: Any, gates: Any, grid: float, scratch: _Scratch, rows: _Arrays) -> None:
    X, present, scores = rows  # in tiles
    for first in range(0, len(X), _BLOCK):
        for tree in range(len(trees.output)):
            for t in range(first, min(first + _BLOCK, len(X))):
                total = splat(0.0)
                for visit in range(_ROOT, _descend(trees, gates, tree, X[t], present[t], scratch)):
                    node = scratch.node[visit]
                    if trees.left[node] == node:
                        value = gates.value[trees.slot[node]]
                        total += snap(get(scratch.reach, visit) * value, grid)
                add(scores[t], np.int64(trees.output[tree]), total)


@kernel
def _gradients_kernel(
    trees: Any, gates: Any, grids: Grids, scratch: _Scratch, by_node: _Arrays, rows: _Arrays
) -> None:
    factors, sums = by_node
    X, present, upstream, row_grids, gradient = rows  # in tiles
    for first in range(0, len(X), _BLOCK):
        for tree in range(len(trees.output)):
            root, end = np.int64(trees.bounds[tree]), np.int64(trees.bounds[tree + 1])
            for t in range(first, min(first + _BLOCK, len(X))):
                seed = get(upstream[t], np.int64(trees.output[tree]))
                stop = _descend(trees, gates, tree, X[t], present[t], scratch)
                for visit in range(stop - 1, _ROOT - 1, -1):
                    node, reach = scratch.node[visit], get(scratch.reach, visit)
                    slot, place = trees.slot[node], 2 * (np.int64(node) - root)
                    if trees.left[node] == node:
                        add(scratch.sums, place, snap(seed * reach, grids.leaves))
                        put(scratch.value, visit, where(reach > 0.0, gates.value[slot], 0.0))
                        continue
                    left = get(scratch.value, np.int64(scratch.children[visit, 0]))
                    right = get(scratch.value, np.int64(scratch.children[visit, 1]))
                    at = get(scratch.at, visit)
                    d_at = position_gradient(left, right, at, seed * reach)
                    add(scratch.sums, place, snap(d_at, grids.splits))
                    add(scratch.sums, place + 1, snap(d_at * at, grids.splits))
                    put(scratch.value, visit, where(reach > 0.0, blend(left, right, at), 0.0))
                    if len(factors):
                        terms = snap(d_at * factors[slot], get(row_grids[t], 0))
                        add(gradient[t], np.int64(trees.feature[slot]), terms)
            for i in range(2 * (end - root)):
                sums[root + (i >> 1), i & 1] += horizontal_sum(get(scratch.sums, i))
                put(scratch.sums, i, splat(0.0))


@routine
def _descend(
    trees: Any, gates: Any, tree: int, x: np.ndarray, present: np.ndarray, scratch: _Scratch
) -> int:
    """List a tile's visits, parents first, and return where the list ends."""
    visit, stop = _ROOT, _ROOT + 1
    scratch.node[_ROOT] = trees.bounds[tree]
    put(scratch.reach, _ROOT, get(present, 0))
    while visit < stop:
        node = scratch.node[np.uint64(visit)]
        if trees.left[node] != node:
            slot = trees.slot[node]
            feature = np.int64(trees.feature[slot])
            if trees.category_set[slot]:
                sides = trees.goes_right[trees.category_set[slot]]
                for i in range(SIMD_WIDTH):
                    rank = x[np.uint64(feature * SIMD_WIDTH + i)]
                    side = sides[np.uint64(rank + 1.0 if rank >= rank else 0.0)]
                    scratch.at[np.uint64(visit * SIMD_WIDTH + i)] = side - 0.5
            else:
                terms = gates.cut[slot], gates.steepness[slot], trees.missing[slot]
                put(scratch.at, visit, position(get(x, feature), *terms))
            left, right = divide(get(scratch.reach, visit), get(scratch.at, visit))
            stop = _visit(scratch, visit, 0, trees.left[node], left, stop)
            stop = _visit(scratch, visit, 1, trees.left[node], right, stop)
        visit += 1
    return stop


@formula
def _visit(scratch: _Scratch, parent: int, side: int, left: int, reach: Values, stop: int) -> int:
    """Append a child's visit without branching: if no row reaches it, the next overwrites it."""
    is_reached = any_true(reach > 0.0)
    put(scratch.reach, stop, reach)
    scratch.node[np.uint64(stop)] = left + np.uint64(side)
    scratch.children[np.uint64(parent), side] = stop * is_reached
    return stop + is_reached
