"""The growth of `TorchGrower` as one kernel, run by a team of threads in step.

Each thread owns some rows, which it alone partitions, and some columns, which it alone searches.
All keep their own copy of the tree and, after comparing notes, make the same decisions.

    step 0:  draw rows                                           -> histogram of the root
    step n:  search the newest leaves -> split the best leaf     -> histogram of its smaller child

Step n fills histogram n. The larger child takes over its parent's, by subtraction.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import barrier, threads, workers
from tabdet.exact.barrier import meet
from tabdet.exact.compiler import kernel, macro, routine
from tabdet.trees.grower import BinnedRows
from tabdet.trees.growth import (
    N_BINS,
    NODE,
    Growth,
    Tree,
    add_children,
    best_leaf,
    can_split,
    count_of,
    draw_columns,
    leaf_value,
    score_to_beat,
    start_leaf,
)
from tabdet.trees.row_kernels import STRIPE, accumulate, add_below, draw_rows, partition
from tabdet.trees.split_kernels import (
    INTEGER_ROWS,
    REAL_ROWS,
    SCRATCH_LENGTH,
    Scratch,
    fill_sides,
    improve_split,
)

_CELLS_PER_THREAD = 2**13
# A node is shared out by rows, at the price of merging histograms, only if it has this many rows
# and each thread would get too few columns to pay for fetching a row.
_MANY_ROWS, _FEW_COLUMNS = 2048, 32
_ROWS_IN_CACHE = 2**15
_BAGGED, _OTHERS, _SPARE = range(3)
_UNFINISHED = 0


class _Data(NamedTuple):
    bins: np.ndarray
    by_column: np.ndarray
    keys: np.ndarray
    is_category: np.ndarray
    direction: np.ndarray
    n_words: np.ndarray  # (columns,): twice the bins
    first_word: np.ndarray  # (columns + 1,): where a column starts in a histogram


class _Workspace(NamedTuple):
    """A leading axis of `team` gives each thread its own."""

    meeting: np.ndarray
    first_column: np.ndarray  # (team + 1,)
    integers: np.ndarray  # (rows, 2): quantised gradient and Hessian
    histograms: np.ndarray  # (leaves, words)
    partials: np.ndarray  # (team, words): histograms of one thread's rows
    rows: np.ndarray  # (team, 3, rows): bagged, others, spare; a leaf's rows are contiguous
    spans: np.ndarray  # (team, nodes, 2, 2): a node's start and stop in bagged and in others
    nodes: np.ndarray  # (team, nodes)
    histogram_of: np.ndarray  # (team, nodes)
    proposals: np.ndarray  # (team, 2): the best splits of the newest leaves in a thread's columns
    proposed_scores: np.ndarray  # (team, 2)
    sides: np.ndarray  # (team, nodes, N_BINS)
    drawn: np.ndarray  # (team, columns)
    scratch_integers: np.ndarray
    scratch_reals: np.ndarray


class KernelGrower:
    """Grows one tree at a time, and keeps its memory for the next."""

    def __init__(self, data: BinnedRows) -> None:
        n_words = 2 * data.n_bins.numpy()
        # An odd number of cache lines a column, or all columns' hot bins would share cache sets.
        first_word = np.cumsum([0, *(((n_words + 7) // 8 | 1) * 8)])
        bins, by_column, keys, _, is_category, direction = (each.numpy() for each in data)
        self._data = _Data(bins, by_column, keys, is_category, direction, n_words, first_word)
        self._work: _Workspace | None = None

    def grow(self, derivatives: Tensor, trains: Tensor, growth: Growth, raw: Tensor) -> Tree:
        """See `TorchGrower.grow`."""
        data = self._data
        useful = min(data.bins.size // _CELLS_PER_THREAD, -(-len(data.bins) // STRIPE) * 4)
        team = max(1, min(threads.available(), useful))
        if self._work is None or len(self._work.rows) != team:
            self._work = _allocate(data, team, growth.max_leaves)
        work = self._work
        inputs = (*derivatives.numpy(), trains.numpy(), raw.numpy())
        sizes = [_UNFINISHED] * team

        def advance(first: int, stop: int) -> None:
            def run(rank: int) -> None:
                sizes[rank] = _grow_kernel(data, work, growth, *inputs, rank, first, stop)

            threads.run_together(run, team, abort=lambda: barrier.abort(work.meeting))

        if workers.alone():
            advance(0, growth.max_leaves)
        step = 0
        while sizes[0] == _UNFINISHED:
            advance(step, step + 1)
            work.histograms[step] = workers.total(torch.from_numpy(work.histograms[step])).numpy()
            step += 1
        nodes = work.nodes[0, : sizes[0]].copy()
        splits = np.flatnonzero(nodes["left"])
        return Tree(nodes, work.sides[0, splits[data.is_category[nodes["column"][splits]]]], growth)


def _allocate(data: _Data, team: int, max_leaves: int) -> _Workspace:
    n_rows, n_columns = data.bins.shape
    n_nodes, n_words = 2 * max_leaves - 1, int(data.first_word[-1])
    most_rows = -(-n_rows // (STRIPE * team)) * STRIPE + 1  # Writes run one past the end.
    return _Workspace(
        meeting=barrier.new_barrier(),
        first_column=np.arange(team + 1) * n_columns // team,
        integers=np.empty((n_rows, 2), np.int32),
        histograms=_aligned(max_leaves, n_words),
        partials=_aligned(team, n_words),
        rows=np.empty((team, 3, most_rows), np.uint32),
        spans=np.empty((team, n_nodes, 2, 2), np.int64),
        nodes=np.zeros((team, n_nodes), NODE),
        histogram_of=np.empty((team, n_nodes), np.int64),
        proposals=np.zeros((team, 2), NODE),
        proposed_scores=np.empty((team, 2)),
        sides=np.empty((team, n_nodes, N_BINS), bool),
        drawn=np.empty((team, n_columns), bool),
        scratch_integers=np.zeros((team, INTEGER_ROWS, SCRATCH_LENGTH), np.int64),
        scratch_reals=np.zeros((team, REAL_ROWS, SCRATCH_LENGTH)),
    )


def _aligned(*shape: int) -> np.ndarray:
    """Zeros that start on a cache line, and take no memory until they are written."""
    flat = np.zeros(np.prod(shape) + 8, np.int64)
    return flat[-flat.ctypes.data % 64 // 8 :][: len(flat) - 8].reshape(shape)


@kernel
def _grow_kernel(
    data: _Data,
    work: _Workspace,
    growth: Growth,
    gradient: np.ndarray,
    hessian: np.ndarray,
    trains: np.ndarray,
    raw: np.ndarray,
    rank: int,
    first_step: int,
    stop_step: int,
) -> int:
    """Run some steps. Returns the number of nodes once the tree is finished."""
    team, nodes, rows, spans = len(work.rows), work.nodes[rank], work.rows[rank], work.spans[rank]
    scratch = Scratch(work.scratch_integers[rank], work.scratch_reals[rank])
    for step in range(first_step, stop_step):
        n_nodes = 2 * step - 1
        if step == 0:
            spans[0, _BAGGED, 0] = spans[0, _OTHERS, 0] = work.histogram_of[rank, 0] = newest = 0
            spans[0, _BAGGED, 1], spans[0, _OTHERS, 1] = draw_rows(
                gradient,
                hessian,
                trains,
                data.keys,
                growth,
                range(rank * STRIPE, len(raw), team * STRIPE),
                work.integers,
                rows[_BAGGED],
                rows[_OTHERS],
            )
            n_newest = len(raw)
        else:
            _search_own_columns(data, work, growth, scratch, rank, step)
            if not meet(work.meeting, team):
                break
            _adopt_best_proposals(work, rank, step)
            parent = best_leaf(nodes[:n_nodes])
            if parent >= 0:
                _split(data, work, growth, scratch, rank, parent, step)
                n_nodes += 2
            if parent < 0 or step == growth.max_leaves - 1:
                _add_leaves(raw, nodes[:n_nodes], rows, spans, growth)
                return n_nodes
            newest = n_nodes - 2 if work.histogram_of[rank, n_nodes - 2] == step else n_nodes - 1
            sibling = nodes[2 * n_nodes - 3 - newest]
            is_needed = can_split(sibling["mass"], sibling["depth"], growth)
            n_newest = count_of(nodes[newest]["mass"], growth) if is_needed else 0
        if not _fill_histogram(data, work, growth, rank, newest, n_newest, step):
            break
        if step == 0 and not meet(work.meeting, team):  # All read the root's totals next.
            break
    return _UNFINISHED


@routine
def _fill_histogram(
    data: _Data, work: _Workspace, growth: Growth, rank: int, node: int, n_rows: int, step: int
) -> bool:
    """Fill this thread's columns of the step's histogram with a node's rows, if it is needed."""
    team, n_columns = len(work.rows), len(data.n_words)
    first, end = work.first_column[rank], work.first_column[rank + 1]
    by_rows = team > 1 and n_rows >= _MANY_ROWS and n_columns < _FEW_COLUMNS * team
    if by_rows:
        partial = work.partials[rank]
        for word in range(len(partial)):
            partial[word] = 0
        rows = _bagged_rows(work, rank, node)
        accumulate(partial, data.first_word, data.bins, work.integers, rows, 0, n_columns, growth)
    if not meet(work.meeting, team):
        return False
    histogram = work.histograms[step]
    words = range(np.uint64(data.first_word[first]), np.uint64(data.first_word[end]))
    for word in words:
        histogram[word] = 0
    for owner in range(team if n_rows else 0):
        if by_rows:
            partial = work.partials[owner]
            for word in words:
                histogram[word] += partial[word]
        else:
            rows = _bagged_rows(work, owner, node)
            accumulate(
                histogram, data.first_word, data.bins, work.integers, rows, first, end, growth
            )
    return True


@macro
def _bagged_rows(work: _Workspace, owner: int, node: int) -> np.ndarray:
    span = work.spans[owner, node, _BAGGED]
    return work.rows[owner, _BAGGED][span[0] : span[1]]


@macro
def _cells(data: _Data, work: _Workspace, histogram: int, column: int) -> np.ndarray:
    start = data.first_word[column]
    return work.histograms[histogram][start : start + data.n_words[column]]


@routine
def _search_own_columns(
    data: _Data, work: _Workspace, growth: Growth, scratch: Scratch, rank: int, step: int
) -> None:
    nodes, drawn = work.nodes[rank], work.drawn[rank]
    if step == 1:
        cells, gradient, mass = _cells(data, work, 0, 0), 0, 0
        for word in range(0, len(cells), 2):
            gradient += cells[word]
            mass += cells[word + 1]
        start_leaf(nodes, 0, gradient, mass, step - 1)
    for new in range(max(0, 2 * step - 3), 2 * step - 1):
        work.proposals[rank, new % 2] = nodes[new]
        proposal, histogram = work.proposals[rank, new % 2], work.histogram_of[rank, new]
        gradient, mass = proposal["gradient"], proposal["mass"]
        score = score_to_beat(gradient, mass, proposal["lowest"], proposal["highest"], growth)
        if can_split(mass, proposal["depth"], growth):
            draw_columns(new, growth, drawn)
            for column in range(work.first_column[rank], work.first_column[rank + 1]):
                cells = _cells(data, work, histogram, column)
                if histogram != step - 1:
                    smaller = _cells(data, work, step - 1, column)
                    for word in range(len(cells)):
                        cells[word] -= smaller[word]
                if drawn[column]:
                    is_category, direction = data.is_category[column], data.direction[column]
                    score = improve_split(
                        proposal, new, score, column, cells, is_category, direction, growth, scratch
                    )
        work.proposed_scores[rank, new % 2] = score


@routine
def _adopt_best_proposals(work: _Workspace, rank: int, step: int) -> None:
    for new in range(max(0, 2 * step - 3), 2 * step - 1):
        best = 0
        for other in range(1, len(work.rows)):
            if work.proposed_scores[other, new % 2] > work.proposed_scores[best, new % 2]:
                best = other
        work.nodes[rank, new] = work.proposals[best, new % 2]


@routine
def _split(
    data: _Data,
    work: _Workspace,
    growth: Growth,
    scratch: Scratch,
    rank: int,
    parent: int,
    step: int,
) -> None:
    nodes, spans, histogram_of = work.nodes[rank], work.spans[rank], work.histogram_of[rank]
    left, column, sides = 2 * step - 1, nodes[parent]["column"], work.sides[rank, parent]
    add_children(nodes, parent, left, data.direction[column], growth)
    cells = _cells(data, work, histogram_of[parent], np.int64(column))
    fill_sides(sides, nodes[parent], cells, data.is_category[column], growth, scratch)
    for kind in range(2):
        start, stop = spans[parent, kind, 0], spans[parent, kind, 1]
        rows, spare = work.rows[rank, kind][start:stop], work.rows[rank, _SPARE]
        middle = start + partition(rows, data.by_column[column], sides, spare)
        spans[left, kind, 0], spans[left, kind, 1] = start, middle
        spans[left + 1, kind, 0], spans[left + 1, kind, 1] = middle, stop
    right_is_smaller = int(nodes[left + 1]["mass"] < nodes[left]["mass"])
    histogram_of[left + right_is_smaller] = step
    histogram_of[left + 1 - right_is_smaller] = histogram_of[parent]


@routine
def _add_leaves(
    raw: np.ndarray, nodes: np.ndarray, rows: np.ndarray, spans: np.ndarray, growth: Growth
) -> None:
    """Visit `raw` a block at a time: a pass for each leaf would miss the cache at every row."""
    for first in range(0, len(raw), _ROWS_IN_CACHE):
        for index in range(len(nodes)):
            node = nodes[index]
            if node["left"] == 0:
                lowest, highest = node["lowest"], node["highest"]
                value = leaf_value(node["gradient"], node["mass"], lowest, highest, growth)
                for kind in range(2):
                    span = spans[index, kind]
                    waiting = rows[kind][span[0] : span[1]]
                    span[0] += add_below(raw, waiting, first + _ROWS_IN_CACHE, value)
