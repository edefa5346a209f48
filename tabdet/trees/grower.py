"""Best-first growth in plain torch: the specification, and the grower for any device.

Rows and histograms stay on the device. The host keeps the nodes. Each wave speculatively splits all
leaves that best-first growth would choose if no new child had a higher gain. Splits that better
ones displace are dropped at the end, so the tree is the same as with one split at a time.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.parallel import workers
from tabdet.trees import growth_rules as rules
from tabdet.trees.growth_rules import N_BINS, NARROW, NODE, Growth, Tree
from tabdet.trees.histograms import fill_histograms
from tabdet.trees.splits import find_splits

_CELLS_PER_WAVE = 2**21  # of histograms; their search needs some thirty times as many words


class BinnedRows(NamedTuple):
    bins: Tensor  # (rows, columns), uint8; it has no rows if the kernels can do without
    by_column: Tensor  # (columns, rows): the same cells
    keys: Tensor  # (rows,), or empty if all rows are in every bag
    n_bins: Tensor  # (columns,)
    is_category: Tensor  # (columns,)
    direction: Tensor  # (columns,), float64: 1 or -1 if a monotone constraint holds, else 0


class TorchGrower:
    def __init__(self, data: BinnedRows) -> None:
        self.data, self._n_bins = data, max(3, int(data.n_bins.max()))  # A random cut needs 3.
        self._directions = data.direction.tolist()
        self._is_category = data.is_category.numpy(force=True)

    def grow(self, derivatives: Tensor, trains: Tensor, growth: Growth, raw: Tensor) -> Tree:
        """Fit a tree to `derivatives` (2, rows) where `trains`, and add it to all of `raw`."""
        data, device = self.data, raw.device
        cells, bagged = cells_of_rows(derivatives, growth), rows_in_bag(trains, data.keys, growth)

        def histograms_of(slots: Tensor, n_slots: int) -> Tensor:
            own = fill_histograms(data.bins, cells, slots.where(bagged, -1), n_slots, self._n_bins)
            return workers.total(own)

        reached = torch.zeros(len(raw), dtype=torch.int64, device=device)  # each row's node
        nodes, sides = np.zeros(1, NODE), np.empty((0, N_BINS), bool)
        newest = histograms_of(reached, 1)
        words = newest[0, 0].sum(0).tolist()
        whole = rules.unpack(words[0], words[1], words[-1], growth)
        rules.start_leaf(nodes, 0, whole, 0, growth.column_source)
        histograms: dict[int, Tensor] = {}
        while True:
            new_nodes = nodes[len(sides) :]
            found = find_splits(new_nodes, newest, self._is_category, data.direction, growth)
            histograms |= dict(enumerate(newest, len(sides)))
            sides, splits = np.concatenate([sides, found]), _best_first(nodes, growth.max_leaves)
            histograms = {node: histograms[node] for node in splits if not nodes["left"][node]}
            wave = list(histograms)[: max(1, _CELLS_PER_WAVE // newest[0].numel())]
            if not wave:
                break
            first, nodes = len(nodes), np.concatenate([nodes, np.zeros(2 * len(wave), NODE)])
            for position, parent in enumerate(wave):
                direction = self._directions[nodes["column"][parent]]
                rules.add_children(nodes, parent, first + 2 * position, direction, growth)
            reached = self._route(reached, nodes, sides)
            # Histogram subtraction: build the smaller child's, and take it from the parent's.
            right_is_smaller = nodes["count"][first + 1 :: 2] < nodes["count"][first::2]
            slots = np.full(len(nodes), -1)
            slots[np.arange(first, len(nodes), 2) + right_is_smaller] = np.arange(len(wave))
            smaller = histograms_of(torch.from_numpy(slots).to(device)[reached], len(wave))
            larger = torch.stack([histograms.pop(parent) for parent in wave]) - smaller
            order = (slots[first:] < 0) * len(wave) + np.arange(2 * len(wave)) // 2
            newest = torch.cat([smaller, larger])[torch.from_numpy(order).to(device)]
        tree = self._tree(nodes, sides, splits, growth)
        self._leaves = _final_leaves(nodes, splits).to(device)[reached]
        raw += rules.leaf_value(*rules.states_of(tree.nodes), growth).to(device)[self._leaves]
        return tree

    def leaves(self) -> Tensor:
        """(rows,): the node of the last tree that each row ends in."""
        return self._leaves

    def _route(self, reached: Tensor, nodes: np.ndarray, sides: np.ndarray) -> Tensor:
        """Send each row on from a node that has children."""
        left = nodes["left"][: len(sides), None].astype(np.int64)
        children = np.where(left > 0, left + sides, np.arange(len(sides))[:, None])
        columns = nodes["column"].astype(np.int64)
        to_child, to_column = (torch.from_numpy(a).to(reached.device) for a in (children, columns))
        cells = self.data.bins.gather(1, to_column[reached, None])[:, 0]
        return to_child.flatten()[reached * N_BINS + cells]

    def _tree(
        self, nodes: np.ndarray, sides: np.ndarray, splits: list[int], growth: Growth
    ) -> Tree:
        kept = [0, *(nodes["left"][split] + side for split in splits for side in range(2))]
        lefts = {split: 2 * position + 1 for position, split in enumerate(splits)}
        tree = nodes[kept]
        tree["left"] = [lefts.get(node, 0) for node in kept]
        by_category = [n for n in kept if n in lefts and self._is_category[nodes["column"][n]]]
        return Tree(tree, np.packbits(sides[by_category], axis=1, bitorder="little"), growth)


def cells_of_rows(derivatives: Tensor, growth: Growth) -> Tensor:
    """(rows, cell words): what each row adds to a histogram."""
    gradient, hessian = rules.quantise(derivatives[0].double(), derivatives[1].double(), growth)
    if growth.cell_words == NARROW:
        return torch.stack([gradient, hessian + (1 << growth.count_shift)], 1)
    return torch.stack([gradient, hessian, torch.ones_like(hessian)], 1)


def rows_in_bag(trains: Tensor, keys: Tensor, growth: Growth) -> Tensor:
    return trains & rules.in_bag(keys, growth) if growth.row_threshold < 2**32 else trains


def _best_first(nodes: np.ndarray, max_leaves: int) -> list[int]:
    """The nodes to split, in turn: the leaf that gains most, and on a tie the earliest made."""
    gains, lefts = nodes["gain"].tolist(), nodes["left"].tolist()
    leaves, splits = [(-gains[0], 0, 0)], list[int]()
    while leaves and leaves[0][0] < 0 and len(splits) < max_leaves - 1:
        splits.append(heapq.heappop(leaves)[2])
        if left := lefts[splits[-1]]:
            for side in range(2):
                heapq.heappush(leaves, (-gains[left + side], 2 * len(splits) + side, left + side))
    return splits


def _final_leaves(nodes: np.ndarray, splits: list[int]) -> Tensor:
    """(nodes,): indices in the final tree. Children of a dropped split get their parent's."""
    numbers, ranks = np.zeros(len(nodes), np.int64), {split: i for i, split in enumerate(splits)}
    for parent in np.flatnonzero(nodes["left"]).tolist():
        children = numbers[nodes["left"][parent] :][:2]
        children[:] = 2 * ranks[parent] + np.array([1, 2]) if parent in ranks else numbers[parent]
    return torch.from_numpy(numbers)
