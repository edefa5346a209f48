"""`Forest`'s walk through its trees, for the CPU."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tabdet.exact.compiler import formula, kernel, routine
from tabdet.trees.partition import split_at_threshold, split_by_set

_BLOCK = 2048  # rows whose bins stay in the cache for all trees
_MIN_PARTITION_ROWS = 48
_MAX_LOCKSTEP_ROWS = 2
_LOCKSTEP_TREES = 16
_MAX_PARTITION_NODES = 511  # at most 256 leaves, so that a place fits in a byte


class Nodes(NamedTuple):
    """The buffers of `Forest` that have these names."""

    root: np.ndarray
    member: np.ndarray
    output: np.ndarray
    left: np.ndarray
    feature: np.ndarray
    missing_right: np.ndarray
    threshold: np.ndarray
    category_set: np.ndarray
    category_sets: np.ndarray
    value: np.ndarray


class Scratch(NamedTuple):
    places: np.ndarray  # of a block's rows
    place_of: np.ndarray  # of a tree's nodes
    values: np.ndarray  # by place

    @classmethod
    def new(cls) -> Scratch:
        places = np.empty(_BLOCK, np.uint8)
        return cls(places, np.empty(_MAX_PARTITION_NODES, np.int64), np.empty(256))


@kernel
def add_leaf_values(
    bins: np.ndarray,
    nodes: Nodes,
    trees: np.ndarray,
    out: np.ndarray,
    scratch: Scratch,
    start: int,
    stop: int,
) -> None:
    """`out` is (members, outputs, rows)."""
    if stop - start <= _MAX_LOCKSTEP_ROWS:
        for row in range(start, stop):
            for first in range(0, len(trees), _LOCKSTEP_TREES):
                some = trees[first : first + _LOCKSTEP_TREES]
                _add_in_lockstep(bins, np.uint64(row), nodes, some, out, scratch.place_of)
        return
    for first in range(start, stop, _BLOCK):
        n_rows = min(_BLOCK, stop - first)
        for tree in trees:
            scores = out[nodes.member[tree], nodes.output[tree]][first : first + n_rows]
            root, end = span_of(nodes, tree)
            if n_rows >= _MIN_PARTITION_ROWS and end - root <= _MAX_PARTITION_NODES:
                _partition(bins, first, n_rows, nodes, root, end, scratch)
                for i in range(n_rows):
                    scores[i] += scratch.values[scratch.places[i]]
            else:
                for i in range(n_rows):
                    scores[i] += nodes.value[_walk(bins, first + i, nodes, root)]


@kernel
def fill_leaves(
    scratch: Scratch,
    bins: np.ndarray,
    nodes: Nodes,
    leaves: np.ndarray,
    first_row: int,
    start: int,
    stop: int,
) -> None:
    """`leaves` (trees, rows) counts from each root. `bins` has the rows from `first_row` on."""
    for first in range(start, stop, _BLOCK):
        n_rows = min(_BLOCK, stop - first)
        for tree in range(len(leaves)):
            own, (root, end) = leaves[tree][first_row + first :], span_of(nodes, tree)
            if n_rows < _MIN_PARTITION_ROWS or end - root > _MAX_PARTITION_NODES:
                for i in range(n_rows):
                    own[i] = _walk(bins, first + i, nodes, root) - root
                continue
            _partition(bins, first, n_rows, nodes, root, end, scratch)
            for node in range(end - root):  # The last node to have a place is its leaf.
                scratch.values[scratch.place_of[node]] = node
            for i in range(n_rows):
                own[i] = scratch.values[scratch.places[i]]


@formula
def span_of(nodes: Nodes, tree: int) -> tuple[int, int]:
    end = nodes.root[tree + 1] if tree + 1 < len(nodes.root) else len(nodes.left)
    return nodes.root[tree], end


@formula
def is_in(members: np.ndarray, cell: int) -> np.int64:
    return (np.int64(members[cell >> 3]) >> (cell & 7)) & 1


@formula
def child_for(nodes: Nodes, node: int, cell: int) -> int:
    beyond = (cell - nodes.missing_right[node]) & 255 > nodes.threshold[node]
    own_set = np.uint32(nodes.category_set[node])
    return nodes.left[node] + (beyond | is_in(nodes.category_sets[own_set], cell))


@routine
def _walk(bins: np.ndarray, row: int, nodes: Nodes, node: int) -> int:
    while nodes.left[node] != node:
        node = child_for(nodes, node, bins[nodes.feature[node], row])
    return node


@formula
def _add_in_lockstep(
    bins: np.ndarray, row: Any, nodes: Nodes, trees: np.ndarray, out: np.ndarray, at: np.ndarray
) -> None:
    """A lone row finds no node in the cache. Walking several trees at once overlaps the waits."""
    for i in range(len(trees)):
        at[i] = nodes.root[np.uint64(trees[i])]
    has_moved = True
    while has_moved:
        has_moved = False
        for i in range(len(trees)):
            node: Any = np.uint64(at[i])  # Unsigned indices need no test for being negative.
            child = child_for(nodes, node, bins[np.uint32(nodes.feature[node]), row])
            has_moved |= child != at[i]
            at[i] = child
    for i in range(len(trees)):
        tree, leaf = np.uint64(trees[i]), np.uint64(at[i])
        out[np.uint32(nodes.member[tree]), np.uint32(nodes.output[tree]), row] += nodes.value[leaf]


@routine
def _partition(
    bins: np.ndarray, first: int, n_rows: int, nodes: Nodes, root: int, end: int, scratch: Scratch
) -> None:
    places, place_of, there = scratch.places, scratch.place_of, 0
    for i in range(n_rows):
        places[i] = 0
    place_of[0] = 0
    for node in range(root, end):  # Parents come before their children.
        here, left = place_of[node - root], nodes.left[node]
        if left == node:
            scratch.values[here] = nodes.value[node]
            continue
        there += 1
        place_of[left - root], place_of[left + 1 - root] = here, there
        cells = bins[nodes.feature[node]][first : first + n_rows]
        if nodes.category_set[node]:
            split_by_set(places, cells, here, there, nodes.category_sets[nodes.category_set[node]])
        else:
            shift, threshold = np.int64(nodes.missing_right[node]), np.int64(nodes.threshold[node])
            split_at_threshold(places, cells, here, there, shift, threshold)
