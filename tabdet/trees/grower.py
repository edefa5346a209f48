"""Best-first growth in plain torch: the specification, and the grower for any device.

Rows and histograms stay on the device. The host keeps the nodes. Each wave speculatively splits all
leaves that best-first growth would choose if no new child had a higher gain. Splits that better
ones displace are dropped at the end, so the tree is the same as with one split at a time.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.transfers import sent
from tabdet.parallel import workers
from tabdet.trees import growth_rules as rules
from tabdet.trees.drawn_columns import NO_LISTS, allowed_below
from tabdet.trees.growth_rules import N_BINS, NARROW, NODE, Growth, Tree
from tabdet.trees.histograms import fill_histograms
from tabdet.trees.splits import find_splits

_WORDS_PER_WAVE = 2**22  # of histograms; their search needs some ten times as many
_WORDS_PER_BATCH = 2**24  # of the rows and the histograms of trees that grow together
_PENALTIES = "l2", "l1", "min_gain"
# Trees that differ only in these fields of `Growth` can grow together.
_OWN_FIELDS = (
    "row_source",
    "column_source",
    "gradient_scale",
    "hessian_scale",
    "learning_rate",
    *_PENALTIES,
)


class BinnedRows(NamedTuple):
    bins: Tensor  # (rows, columns), uint8; it has no rows if the kernels can do without
    by_column: Tensor  # (columns, rows): the same cells
    keys: Tensor  # (rows,), or empty if all rows are in every bag
    n_bins: Tensor  # (columns,)
    is_category: Tensor  # (columns,)
    direction: Tensor  # (columns,), float64: 1 or -1 if a monotone constraint holds, else 0
    column_lists: Tensor = NO_LISTS  # interaction constraints, as in `drawn_columns.py`


class Task(NamedTuple):
    """Fit a tree to `derivatives` where `trains`, and add it to all of `raw`."""

    version: int  # of the bins
    derivatives: Tensor  # (2, rows)
    trains: Tensor
    growth: Growth
    raw: Tensor
    wants_leaves: bool = False


class Grown(NamedTuple):
    tree: Tree
    leaves: Tensor | None  # (rows,): the node that each row ends in


class _Table(NamedTuple):
    """A version of the bins, with what the host needs to know of it."""

    rows: BinnedRows
    n_bins: int  # in the longest column
    is_category: np.ndarray
    directions: list[float]
    column_lists: np.ndarray


class TorchGrower:
    def __init__(self, versions: Sequence[BinnedRows]) -> None:
        self._n_rows = workers.count(len(versions[0].bins))
        self._tables = [
            # A random cut needs three bins.
            _Table(
                rows,
                max(3, int(rows.n_bins.max())),
                rows.is_category.numpy(force=True),
                rows.direction.tolist(),
                rows.column_lists.numpy(force=True),
            )
            for rows in versions
        ]

    def grow_all(self, tasks: Sequence[Task]) -> list[Grown]:
        """Trees that are alike share their waves, and so torch's operations."""
        alike: dict[Any, list[int]] = defaultdict(list)
        for index, task in enumerate(tasks):
            common: dict[str, Any] = dict.fromkeys(_OWN_FIELDS, 0)
            alike[task.version, task.growth._replace(**common)].append(index)
        grown: dict[int, Grown] = {}
        for (version, growth), indices in alike.items():
            table = self._tables[version]
            n_cells = self._n_rows + growth.max_leaves * len(table.directions) * table.n_bins
            size = max(1, _WORDS_PER_BATCH // (n_cells * growth.cell_words))
            for first in range(0, len(indices), size):
                batch = indices[first : first + size]
                trees = _Batch(table, [tasks[index] for index in batch]).grow()
                grown.update(zip(batch, trees, strict=True))
        return [grown[index] for index in range(len(tasks))]


class _Batch:
    """Trees that share one array of nodes, which starts with their roots."""

    def __init__(self, table: _Table, tasks: list[Task]) -> None:
        self._table, self._tasks, self._device = table, tasks, tasks[0].raw.device
        self._nodes, self._tree_of = np.zeros(len(tasks), NODE), list(range(len(tasks)))
        self._sides = np.zeros((len(tasks), N_BINS), bool)  # whether a bin goes right
        self._paths: list[tuple[int, ...]] = [()] * len(tasks)  # the columns split above a node
        self._histograms: dict[int, Tensor] = {}  # of the leaves that may yet be split
        # Each (trees, rows):
        self._cells = torch.stack([cells_of_rows(t.derivatives, t.growth) for t in tasks])
        self._bagged = torch.stack(
            [rows_in_bag(t.trains, table.rows.keys, t.growth) for t in tasks]
        )
        roots = torch.arange(len(tasks), device=self._device)
        self._reached = roots[:, None].expand_as(self._bagged)

    def grow(self) -> list[Grown]:
        roots, growth = list(range(len(self._tasks))), self._tasks[0].growth
        histograms = self._histograms_of(roots)
        for root, words in enumerate(histograms[:, :, 0].sum(2).tolist()):
            whole = rules.unpack(words[0], words[1], words[-1], growth)
            rules.start_leaf(self._nodes, root, whole, 0, self._tasks[root].growth.column_source)
        self._search(roots, histograms)
        widest = max(1, _WORDS_PER_WAVE // histograms[0].numel())
        while True:
            gains, lefts = self._nodes["gain"].tolist(), self._nodes["left"].tolist()
            splits = [_best_first(root, gains, lefts, growth.max_leaves) for root in roots]
            untried = [node for own in splits for node in own if not lefts[node]]
            self._histograms = {node: self._histograms[node] for node in untried}
            if not untried:
                return list(map(self._finish, roots, splits))
            lasts = {own[-1] for own in splits if len(own) == growth.max_leaves - 1}
            self._split(untried[:widest], lasts)

    def _split(self, wave: list[int], lasts: set[int]) -> None:
        """The children of a tree's last split stay leaves, as later waves only move it back."""
        first, n_new = len(self._nodes), 2 * len(wave)
        nodes = self._nodes = np.concatenate([self._nodes, np.zeros(n_new, NODE)])
        self._sides = np.concatenate([self._sides, np.zeros((n_new, N_BINS), bool)])
        searched = []
        for left, parent in zip(range(first, len(nodes), 2), wave, strict=True):
            growth = self._tasks[self._tree_of[parent]].growth
            self._tree_of += [self._tree_of[parent]] * 2
            column = nodes["column"].item(parent)
            self._paths += [(*self._paths[parent], column)] * 2
            rules.add_children(nodes, parent, left, self._table.directions[column], growth)
            smaller, larger = sorted((left, left + 1), key=nodes["count"].item)
            count, depth = nodes["count"].item(larger), nodes["depth"].item(larger)
            if parent not in lasts and rules.can_split(count, depth, growth):
                searched.append((parent, smaller, larger))
        self._route(wave)
        if searched:  # Build the smaller child's histogram, and take it from the parent's.
            parents, smallers, largers = map(list, zip(*searched, strict=True))
            built = self._histograms_of(smallers)
            both = torch.stack([*built, *map(self._histograms.pop, parents)])
            both[len(built) :] -= built
            self._search(smallers + largers, both)

    def _route(self, wave: list[int]) -> None:
        """Send the rows of these nodes on to their children."""
        nodes = self._nodes[wave]
        children = nodes["left"][:, None] + self._sides[wave].astype(np.int64)
        slots = self._sent(self._slots_of(wave))[self._reached]
        columns = self._sent(nodes["column"].astype(np.int64))[slots]
        bins = self._table.rows.by_column.gather(0, columns)
        moved = self._sent(children).flatten()[slots * N_BINS + bins]
        self._reached = torch.where(slots < 0, self._reached, moved)

    def _histograms_of(self, nodes: list[int]) -> Tensor:
        slots = self._sent(self._slots_of(nodes))[self._reached].where(self._bagged, -1)
        bins, n_bins = self._table.rows.bins, self._table.n_bins
        return workers.total(fill_histograms(bins, self._cells, slots, len(nodes), n_bins))

    def _search(self, indices: list[int], histograms: Tensor) -> None:
        growths = [self._tasks[self._tree_of[node]].growth for node in indices]
        by_node = torch.from_numpy(np.array(list(map(attrgetter(*_PENALTIES), growths)), float))
        penalties: dict[str, Any] = dict(zip(_PENALTIES, by_node.T, strict=True))
        nodes, table = self._nodes[indices], self._table
        allowed = np.ones((len(table.directions), len(indices)), bool)
        for own, node in zip(allowed.T, indices, strict=True) if len(table.column_lists) else ():
            own[:] = allowed_below(self._paths[node], table.column_lists, len(own))
        terms = table.is_category, table.rows.direction, allowed, growths[0]._replace(**penalties)
        self._sides[indices] = find_splits(nodes, histograms, *terms)
        self._nodes[indices] = nodes
        self._histograms.update(zip(indices, histograms, strict=True))

    def _finish(self, root: int, splits: list[int]) -> Grown:
        nodes, task = self._nodes, self._tasks[root]
        lefts, is_category = nodes["left"].tolist(), self._table.is_category
        kept = [root, *(lefts[split] + side for split in splits for side in range(2))]
        new_lefts = {split: 2 * rank + 1 for rank, split in enumerate(splits)}
        tree = nodes[kept]
        tree["left"] = [new_lefts.get(node, 0) for node in kept]
        sides = self._sides[kept][(tree["left"] > 0) & is_category[tree["column"]]]
        positions = self._slots_of(kept)
        for parent, left in enumerate(lefts):  # Children of a dropped split get their parent's.
            if left and parent not in new_lefts:
                positions[left : left + 2] = positions[parent]
        leaves = self._sent(positions)[self._reached[root]]
        values = rules.leaf_value(*rules.states_of(tree), task.growth)
        task.raw.add_(sent(values, self._device)[leaves])
        result = Tree(tree, np.packbits(sides, axis=1, bitorder="little"), task.growth)
        return Grown(result, leaves if task.wants_leaves else None)

    def _slots_of(self, nodes: list[int]) -> np.ndarray:
        """For every node, its place among these, or -1."""
        slots = np.full(len(self._nodes), -1, np.int64)
        slots[nodes] = np.arange(len(nodes))
        return slots

    def _sent(self, values: np.ndarray) -> Tensor:
        return sent(torch.from_numpy(values), self._device)


def cells_of_rows(derivatives: Tensor, growth: Growth) -> Tensor:
    """(rows, cell words): what each row adds to a histogram."""
    gradient, hessian = rules.quantise(derivatives[0].double(), derivatives[1].double(), growth)
    if growth.cell_words == NARROW:
        return torch.stack([gradient, hessian + (1 << growth.count_shift)], 1)
    return torch.stack([gradient, hessian, torch.ones_like(hessian)], 1)


def rows_in_bag(trains: Tensor, keys: Tensor, growth: Growth) -> Tensor:
    return trains & rules.in_bag(keys, growth) if growth.row_threshold < 2**32 else trains


def _best_first(root: int, gains: list[float], lefts: list[int], max_leaves: int) -> list[int]:
    """The nodes to split, in turn: the leaf that gains most, and on a tie the earliest made."""
    leaves, splits = [(-gains[root], 0, root)], list[int]()
    while leaves and leaves[0][0] < 0 and len(splits) < max_leaves - 1:
        splits.append(heapq.heappop(leaves)[2])
        if left := lefts[splits[-1]]:
            for side in range(2):
                heapq.heappush(leaves, (-gains[left + side], 2 * len(splits) + side, left + side))
    return splits
