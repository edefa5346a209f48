"""`Forest`'s walk through its trees, for the CPU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabdet.exact.compiler import formula, kernel, routine

BLOCK = 1024  # rows whose bins stay in the cache for all trees
_FEWEST_ROWS_TO_SWEEP = 16
_MOST_NODES_TO_SWEEP = 256


class Nodes(NamedTuple):
    """The buffers of `Forest` that have these names."""

    root: np.ndarray
    left: np.ndarray
    feature: np.ndarray
    missing_right: np.ndarray
    threshold: np.ndarray
    category_set: np.ndarray
    category_sets: np.ndarray
    value: np.ndarray


@kernel
def add_leaf_values(
    bins: np.ndarray,
    nodes: Nodes,
    trees: np.ndarray,
    target: np.ndarray,
    out: np.ndarray,
    reached: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Add each `trees[i]` to row `target[i]` of `out`. `reached` is a BLOCK of uint8."""
    for first in range(start, stop, BLOCK):
        n_rows = min(BLOCK, stop - first)
        for position in range(len(trees)):
            scores = out[target[position]][first : first + n_rows]
            root, end = span_of(nodes, trees[position])
            if n_rows >= _FEWEST_ROWS_TO_SWEEP and end - root <= _MOST_NODES_TO_SWEEP:
                _sweep(bins, first, nodes, root, end, reached[:n_rows])
                values = nodes.value[root:end]
                for i in range(n_rows):
                    scores[i] += values[reached[i]]
            else:
                for i in range(n_rows):
                    scores[i] += nodes.value[_walk(bins, first + i, nodes, root)]


@formula
def _is_in(members: np.ndarray, cell: int) -> np.int64:
    return (np.int64(members[cell >> 3]) >> (cell & 7)) & 1


@formula
def span_of(nodes: Nodes, tree: int) -> tuple[int, int]:
    end = nodes.root[tree + 1] if tree + 1 < len(nodes.root) else len(nodes.left)
    return nodes.root[tree], end


@formula
def child_for(nodes: Nodes, node: int, cell: int) -> int:
    beyond = (cell - nodes.missing_right[node]) & 255 > nodes.threshold[node]
    return nodes.left[node] + (beyond | _is_in(nodes.category_sets[nodes.category_set[node]], cell))


@routine
def _walk(bins: np.ndarray, row: int, nodes: Nodes, node: int) -> int:
    while nodes.left[node] != node:
        node = child_for(nodes, node, bins[nodes.feature[node], row])
    return node


@routine
def _sweep(
    bins: np.ndarray, first: int, nodes: Nodes, root: int, end: int, reached: np.ndarray
) -> None:
    """Try every split on every row. Bytes in vectors make that faster than following each path."""
    for i in range(len(reached)):
        reached[i] = 0
    for node in range(root, end):  # Parents come before their children.
        if nodes.left[node] == node:
            continue
        cells = bins[nodes.feature[node]][first:]
        here, left = np.uint8(node - root), np.uint8(nodes.left[node] - root)
        if nodes.category_set[node]:
            members = nodes.category_sets[nodes.category_set[node]]
            for i in range(len(reached)):
                child = np.uint8(left + _is_in(members, cells[i]))
                reached[i] = child if reached[i] == here else reached[i]
        else:
            shift, threshold = nodes.missing_right[node], nodes.threshold[node]
            for i in range(len(reached)):
                child = np.uint8(left + (np.uint8(cells[i] - shift) > threshold))
                reached[i] = child if reached[i] == here else reached[i]
