"""The histograms of a `SparseGrower`, and the kernels that fill and search them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabdet.exact.compiler import formula, kernel
from tabdet.exact.simd import load_pair, store
from tabdet.trees import growth_rules as rules
from tabdet.trees.drawn_columns import draw_columns
from tabdet.trees.growth_rules import N_BINS, NARROW, Growth
from tabdet.trees.split_kernels import Scratch, fill_right_set, improve_split


class Entries(NamedTuple):
    """By row or by column."""

    firsts: np.ndarray
    indices: np.ndarray
    bins: np.ndarray  # as in `SparseBins`


class Share(NamedTuple):
    """A thread's columns."""

    entries: Entries  # by row
    starts: np.ndarray  # (rows,): of the entries in these columns
    stops: np.ndarray
    first_column: int
    stop_column: int


class Columns(NamedTuple):
    usual: np.ndarray
    n_bins: np.ndarray
    is_category: np.ndarray
    direction: np.ndarray
    lists: np.ndarray  # as in `drawn_columns.py`


class Histogram(NamedTuple):
    totals: np.ndarray  # (columns * cell words,): a cell for all of a column's entries
    first_word: np.ndarray  # (columns,): -1 if it is not live
    live: np.ndarray
    words: np.ndarray


@formula
def _add(words: np.ndarray, at: int, cells: np.ndarray, source: int, width: int) -> None:
    store(words, at, load_pair(words, at) + load_pair(cells, source))
    if width != NARROW:
        words[at + 2] += cells[source + 2]


@formula
def _subtract(words: np.ndarray, at: int, cells: np.ndarray, source: int, width: int) -> None:
    store(words, at, load_pair(words, at) - load_pair(cells, source))
    if width != NARROW:
        words[at + 2] -= cells[source + 2]


@formula
def _is_live(histogram: Histogram, column: int, growth: Growth) -> bool:
    last = histogram.totals[np.uint64((column + 1) * growth.cell_words - 1)]
    return last >> growth.count_shift >= growth.min_rows


@kernel
def fill_root(
    root: Histogram,
    entries: Entries,
    columns: Columns,
    cells: np.ndarray,
    width: int,
    rank: int,
    n_threads: int,
) -> None:
    for column in root.live[rank::n_threads]:
        first, usual = root.first_word[column], columns.usual[column]
        own = root.words[first : first + columns.n_bins[column] * width]
        for word in range(len(own)):
            own[word] = 0
        for i in range(np.uint64(entries.firsts[column]), np.uint64(entries.firsts[column + 1])):
            _add(own, (entries.bins[i] ^ usual) * width, cells, entries.indices[i] * width, width)
        for word in range(0, len(own), width):
            _add(root.totals, column * width, own, word, width)


@kernel
def add_totals(
    child: Histogram, rows: np.ndarray, cells: np.ndarray, width: int, own: Share
) -> None:
    for row in rows:
        for i in range(np.uint64(own.starts[row]), np.uint64(own.stops[row])):
            _add(child.totals, own.entries.indices[i] * width, cells, row * width, width)


@kernel
def lay_out(
    child: Histogram, parent: Histogram, columns: Columns, growth: Growth
) -> tuple[int, int]:
    """From the child's totals: the parent's, and the child's live columns. It counts those, and
    their words."""
    width, n_live, n_words = growth.cell_words, 0, 0
    for column in parent.live:
        _subtract(parent.totals, column * width, child.totals, column * width, width)
        if _is_live(child, column, growth):
            child.live[n_live], child.first_word[column] = column, n_words
            n_live, n_words = n_live + 1, n_words + columns.n_bins[column] * width
    return n_live, n_words


@kernel
def take_out(
    child: Histogram,
    parent: Histogram,
    columns: Columns,
    rows: np.ndarray,
    cells: np.ndarray,
    width: int,
    own: Share,
) -> None:
    for row in rows:
        for i in range(np.uint64(own.starts[row]), np.uint64(own.stops[row])):
            column = np.uint64(own.entries.indices[i])
            word = (own.entries.bins[i] ^ columns.usual[column]) * width
            if child.first_word[column] >= 0:
                _add(child.words, child.first_word[column] + word, cells, row * width, width)
            elif parent.first_word[column] >= 0:
                _subtract(parent.words, parent.first_word[column] + word, cells, row * width, width)
    for column in child.live:
        if own.first_column <= column < own.stop_column:
            taken = child.words[child.first_word[column] :][: columns.n_bins[column] * width]
            rest = parent.words[parent.first_word[column] :]
            for word in range(len(taken)):
                rest[word] -= taken[word]


@kernel
def search(
    nodes: np.ndarray,
    parents: np.ndarray,
    index: int,
    proposal: np.ndarray,
    histogram: Histogram,
    columns: Columns,
    growth: Growth,
    scratch: Scratch,
    drawn: np.ndarray,
    rank: int,
    n_threads: int,
) -> float:
    """`proposal` (1,) is this thread's copy of the node, and gets the best split in its columns."""
    node, width = proposal[0], growth.cell_words
    score = rules.score_to_beat(rules.sums_of(node), node["lowest"], node["highest"], growth)
    score += growth.min_gain
    if not (len(histogram.live) and rules.can_split(node["count"], node["depth"], growth)):
        return score
    draw_columns(nodes, parents, index, columns.lists, growth, drawn)
    for column in histogram.live[rank::n_threads]:
        if drawn[column] and _is_live(histogram, column, growth):
            own = histogram.words[histogram.first_word[column] :][: columns.n_bins[column] * width]
            usual = columns.usual[column] * width
            own[usual + width - 1] = 0
            own[usual], own[usual + 1] = node["gradient"], node["hessian"]
            own[usual + width - 1] += node["count"] << growth.count_shift
            _subtract(own, usual, histogram.totals, column * width, width)
            is_category, direction = columns.is_category[column], columns.direction[column]
            score = improve_split(node, score, column, own, is_category, direction, growth, scratch)
    return score


@kernel
def split(
    nodes: np.ndarray,
    parent: int,
    left: int,
    histogram: Histogram,
    columns: Columns,
    growth: Growth,
    scratch: Scratch,
    right_set: np.ndarray,
) -> None:
    """Add a node's children, and set the bit of each bin that goes right."""
    node = nodes[parent]
    column, shift = node["column"], node["missing_right"]
    rules.add_children(nodes, parent, left, columns.direction[column], growth)
    if columns.is_category[column]:
        n_words = columns.n_bins[column] * growth.cell_words
        own = histogram.words[histogram.first_word[column] :][:n_words]
        fill_right_set(right_set, node, own, growth, scratch)
    else:
        for b in range(N_BINS):
            right_set[b >> 3] |= ((b - shift) & 255 > node["threshold"] - shift) << (b & 7)
