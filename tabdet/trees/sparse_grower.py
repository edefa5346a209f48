"""The growth of `TorchGrower` for sparse bins, in time and memory that go by the entries.

Histograms hold integers, so the cell of a column's usual bin is exactly what its entries leave of
the node's sums. One side of any split has only rows with an entry. So a column is *live* in a node
only while it has entries enough to fill a leaf, and the others get no cells.

Such a table's histograms are larger than its gradients, so workers exchange those, and each grows
the whole tree.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from tabdet.parallel import threads, workers
from tabdet.trees import growth_rules as rules
from tabdet.trees import sparse_kernels as kernels
from tabdet.trees.grower import cells_of_rows, rows_in_bag
from tabdet.trees.growth_rules import N_BINS, NODE, Growth, Tree
from tabdet.trees.sparse_bins import SparseBins
from tabdet.trees.sparse_kernels import Columns, Entries, Histogram, Share
from tabdet.trees.split_kernels import Scratch

_WORDS_PER_THREAD = 2**15


class SparseRows(NamedTuple):
    """As `BinnedRows`."""

    bins: SparseBins
    keys: Tensor
    n_bins: Tensor
    is_category: Tensor
    direction: Tensor
    column_lists: Tensor


class SparseGrower:
    def __init__(self, data: SparseRows) -> None:
        parts = workers.gather(data.bins.csr)
        csr = sparse.vstack(parts, "csr") if len(parts) > 1 else parts[0]
        csr = csr if csr.has_sorted_indices else csr.sorted_indices()
        self._entries_per_row = csr.nnz // csr.shape[0] + 1
        self._known_shares: dict[int, list[Share]] = {}
        first = sum(part.shape[0] for part in parts[: workers.rank()])
        self._own = slice(first, first + data.bins.csr.shape[0])
        self._keys = workers.concatenate(data.keys)
        self._by_row, self._by_column = (
            Entries(each.indptr, each.indices, each.data) for each in (csr, csr.tocsc())
        )
        self._columns = Columns(data.bins.usual, *(each.numpy() for each in data[2:]))
        self._root_words, self._scratch = np.empty(0, np.int64), list[Scratch]()

    def grow(self, derivatives: Tensor, trains: Tensor, growth: Growth, raw: Tensor) -> Tree:
        """See `Task`."""
        bagged = rows_in_bag(workers.concatenate(trains), self._keys, growth).numpy()
        cells = cells_of_rows(workers.concatenate(derivatives.T).T, growth).numpy()
        cells *= bagged[:, None]
        nodes, right_sets = np.zeros(2 * growth.max_leaves - 1, NODE), {}
        self._parents = np.zeros(growth.max_leaves, np.int64)  # as `draw_columns` takes them
        words = cells.sum(0).tolist()
        whole = rules.unpack(words[0], words[1], words[-1], growth)
        rules.start_leaf(nodes, 0, whole, 0, growth.column_source)
        histograms = {0: self._root(cells.ravel(), growth)}  # of the leaves that may be split
        self._search(nodes, [0], histograms, growth)
        # A row's place names its leaf. The child with the usual bin keeps its parent's place.
        places, leaves, n_nodes = np.zeros(len(bagged), np.int32), [0], 1
        while histograms:
            parent = max(histograms, key=lambda node: (nodes["gain"][node], -node))
            histogram, column = histograms.pop(parent), int(nodes["column"][parent])
            self._parents[len(leaves)], right_set = parent, np.zeros(N_BINS // 8, np.uint8)
            kernels.split(nodes, parent, n_nodes, *self._terms(histogram, growth, 0), right_set)
            if self._columns.is_category[column]:
                right_sets[parent] = right_set
            goes_right = np.unpackbits(right_set, bitorder="little")
            side, here = int(goes_right[self._columns.usual[column]]), leaves.index(parent)
            moved = self._rows_to_move(column, goes_right != side)
            moved = moved[places[moved] == here]
            places[moved], leaves[here] = len(leaves), n_nodes + side
            leaves.append(n_nodes + 1 - side)
            larger, smaller = sorted([leaves[here], leaves[-1]], key=lambda n: -nodes["count"][n])
            if (n_nodes := n_nodes + 2) == len(nodes):
                break
            if rules.can_split(nodes["count"][larger], nodes["depth"][larger], growth):
                rows = moved if smaller == leaves[-1] else np.flatnonzero(places == here)
                rows = rows[bagged[rows]].astype(np.intp)
                histograms[smaller] = self._take_out(histogram, rows, cells.ravel(), growth)
                histograms[larger] = histogram
                self._search(nodes, [smaller, larger], histograms, growth)
        self._leaves = torch.from_numpy(np.array(leaves)[places[self._own]])
        nodes = nodes[:n_nodes].copy()
        raw += rules.leaf_value(*rules.states_of(nodes), growth)[self._leaves]
        sets = np.array([right_sets[node] for node in sorted(right_sets)], np.uint8)
        return Tree(nodes, sets.reshape(-1, N_BINS // 8), growth)

    def leaves(self) -> Tensor:
        """See `KernelGrower.leaves`."""
        return self._leaves

    def _terms(
        self, histogram: Histogram, growth: Growth, rank: int
    ) -> tuple[Histogram, Columns, Growth, Scratch]:
        return histogram, self._columns, growth, self._scratch[rank]

    def _rows_to_move(self, column: int, moves: np.ndarray) -> np.ndarray:
        """Of all nodes. `moves` is by bin."""
        firsts, rows, bins = self._by_column
        own = slice(firsts[column], firsts[column + 1])
        return rows[own][moves[bins[own] ^ self._columns.usual[column]]]

    def _root(self, cells: np.ndarray, growth: Growth) -> Histogram:
        live = np.flatnonzero(np.diff(self._by_column.firsts) >= growth.min_rows)
        sizes, n_columns = self._columns.n_bins[live] * growth.cell_words, len(self._columns.usual)
        totals = np.zeros(n_columns * growth.cell_words, np.int64)
        first_word = np.full(n_columns, -1)
        first_word[live] = sizes.cumsum() - sizes
        if len(self._root_words) != sizes.sum():
            self._root_words = np.empty(sizes.sum(), np.int64)
        histogram = Histogram(totals, first_word, live, self._root_words)
        size = _n_threads(len(self._by_column.bins))
        terms = histogram, self._by_column, self._columns, cells, growth.cell_words
        threads.run_together(lambda rank: kernels.fill_root(*terms, rank, size), size)
        return histogram

    def _take_out(
        self, parent: Histogram, rows: np.ndarray, cells: np.ndarray, growth: Growth
    ) -> Histogram:
        """The histogram of these rows. What is left of the parent's is that of their sibling."""
        totals, first_word = np.zeros_like(parent.totals), np.full_like(parent.first_word, -1)
        child = Histogram(totals, first_word, np.empty_like(parent.live), parent.words)
        shares = self._shares(_n_threads(len(rows) * self._entries_per_row))

        def over_shares(run: Any, *terms: Any) -> None:
            threads.run_together(lambda rank: run(*terms, shares[rank]), len(shares))

        over_shares(kernels.add_totals, child, rows, cells, growth.cell_words)
        n_live, n_words = kernels.lay_out(child, parent, self._columns, growth)
        child = child._replace(live=child.live[:n_live].copy(), words=np.zeros(n_words, np.int64))
        over_shares(kernels.take_out, child, parent, self._columns, rows, cells, growth.cell_words)
        return child

    def _shares(self, size: int) -> list[Share]:
        """Ranges of columns with about equally many entries, one for each thread."""
        if size not in self._known_shares:
            (firsts, rows, _), by_row = self._by_column, self._by_row
            cuts = [*firsts.searchsorted(np.arange(size) * len(rows) // size), len(firsts) - 1]
            ends = [by_row.firsts[:-1].astype(np.int64)]
            for start, stop in pairwise(firsts[cuts]):
                ends.append(ends[-1] + np.bincount(rows[start:stop], minlength=len(ends[0])))
            self._known_shares[size] = [
                Share(by_row, ends[rank], ends[rank + 1], int(cuts[rank]), int(cuts[rank + 1]))
                for rank in range(size)
            ]
        return self._known_shares[size]

    def _search(
        self, nodes: np.ndarray, new: list[int], histograms: dict[int, Histogram], growth: Growth
    ) -> None:
        """Give these nodes their best splits. One without any loses its histogram."""
        size = _n_threads(sum(len(histograms[n].words) + 16 * len(histograms[n].live) for n in new))
        self._scratch += [Scratch.new() for _ in range(size - len(self._scratch))]
        proposals, scores = np.tile(nodes[new], (size, 1)), np.zeros((size, len(new)))

        def run(rank: int) -> None:
            drawn = np.empty(len(self._columns.usual), bool)
            for at, node in enumerate(new):
                terms = self._terms(histograms[node], growth, rank)
                place = nodes, self._parents, node, proposals[rank, at : at + 1]
                scores[rank, at] = kernels.search(*place, *terms, drawn, rank, size)

        threads.run_together(run, size)
        for at, node in enumerate(new):
            nodes[node] = proposals[np.lexsort((proposals["column"][:, at], -scores[:, at]))[0], at]
            if not nodes["gain"][node] > 0:
                del histograms[node]


def _n_threads(n_words: int) -> int:
    return max(1, min(threads.available(), n_words // _WORDS_PER_THREAD))
