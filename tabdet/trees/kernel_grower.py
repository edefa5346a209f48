"""The growth of `TorchGrower` as one kernel, run by several threads in step.

Each thread owns some blocks of rows, which it alone routes, and some columns, which it alone
searches. Each keeps its own copy of the tree. They exchange their best splits, and so all make the
same decisions.

    draw rows                                             -> the root's histogram
    search the newest nodes -> plan a wave -> route rows  -> histograms of its smaller children
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, kernel, macro, routine
from tabdet.parallel import barrier, threads, workers
from tabdet.parallel.barrier import meet
from tabdet.trees import growth_rules as rules
from tabdet.trees.drawn_columns import draw_columns
from tabdet.trees.grower import BinnedRows
from tabdet.trees.growth_rules import NARROW, Growth, Sums, Tree, can_split, sums_of
from tabdet.trees.histogram_kernels import (
    Chunk,
    Source,
    add_or_take_out,
    add_rows,
    add_span,
    add_wave,
)
from tabdet.trees.partition import (
    WORD,
    draw_rows,
    is_mostly_drawn,
    list_rows,
    split_at_threshold,
    split_by_set,
)
from tabdet.trees.screening_kernels import FEWEST_BINS, LANES, fill_peaks
from tabdet.trees.split_kernels import Scratch, fill_right_set, improve_split, read_cell
from tabdet.trees.waves import FIRST_TRY, STOP_TRY, Search, fill_leaves, plan_wave, start
from tabdet.trees.workspace import Layout, Workspace, allocate, lay_out

_CELLS_PER_THREAD = 2**13


class KernelGrower:
    """Grows one tree at a time, and keeps its memory for the next."""

    def __init__(self, data: BinnedRows) -> None:
        self._rows, self._cell_words = data, 0
        self._own: list[tuple[Search, Scratch, Chunk]] = []

    def grow(self, derivatives: Tensor, trains: Tensor, growth: Growth, raw: Tensor) -> Tree:
        """See `Task`."""
        if growth.cell_words != self._cell_words:
            self._data, self._own = lay_out(self._rows, growth.cell_words), []
            self._cell_words = growth.cell_words
        data = self._data
        useful = min(data.by_column.size // _CELLS_PER_THREAD, -(-len(raw) // 256))
        n_threads = max(1, min(threads.available(), useful))
        if len(self._own) != n_threads:
            self._work = allocate(data, n_threads, growth.max_leaves)
            self._own = [
                (
                    Search.new(growth.max_leaves),
                    Scratch.new(),
                    Chunk.new(self._work.block * (not len(data.bins))),
                )
                for _ in range(n_threads)
            ]
        work, search, pauses = self._work, self._own[0][0], not workers.alone()
        source = Source(data.bins, data.by_column, data.first_word, *derivatives.numpy())
        inputs = source, trains.numpy(), raw.numpy()

        def run(rank: int) -> None:
            _grow_kernel(data, work, *self._own[rank], growth, *inputs, rank, pauses)

        while True:
            threads.run_together(run, n_threads, abort=lambda: barrier.abort(work.barrier))
            first, stop, n_nodes = search.counters.tolist()
            if first == stop:
                break
            newest = torch.from_numpy(work.histograms[first:stop])
            newest.copy_(workers.total(newest))
        nodes = search.nodes[search.kept[:n_nodes]]
        by_category = (search.lefts[:n_nodes] > 0) & data.is_category[nodes["column"]]
        right_sets = work.right_sets[0, (nodes["left"][by_category] + 1) // 2]
        nodes["left"] = search.lefts[:n_nodes]
        return Tree(nodes, right_sets, growth)

    def leaves(self) -> Tensor:
        """(rows,): the node of the last tree that each row ends in."""
        search, work = self._own[0][0], self._work
        _, n_places, n_nodes = search.counters.tolist()
        position = np.empty(len(search.nodes), np.int64)
        position[search.kept[:n_nodes]] = np.arange(n_nodes)
        by_place = position[work.leaves[0, :n_places]]
        return torch.from_numpy(by_place.take(work.places[: self._data.by_column.shape[1]]))


@kernel
def _grow_kernel(
    data: Layout,
    work: Workspace,
    search: Search,
    scratch: Scratch,
    chunk: Chunk,
    growth: Growth,
    source: Source,
    trains: np.ndarray,
    raw: np.ndarray,
    rank: int,
    pauses: bool,
) -> None:
    """Grow a tree. With `pauses`, return after each wave, for its histograms to be added up."""
    n_threads, counters = len(work.rows), search.counters
    blocks = range(rank * work.block, len(raw), n_threads * work.block)
    while True:
        if counters[FIRST_TRY] == counters[STOP_TRY]:
            start(search)
            for first in blocks:
                stop = min(first + work.block, len(raw))
                draw_rows(trains, data.keys, growth, first, stop, work.bag, work.places)
        else:
            _search_own_columns(data, work, search, scratch, growth, rank)
            if not meet(work.barrier, n_threads):
                return
            _adopt_best_proposals(work, search)
            plan_wave(search, work.partials.shape[1], data.direction, growth)
            if counters[FIRST_TRY] == counters[STOP_TRY]:
                _add_leaves(raw, work, search, growth, blocks, rank)
                return
            _route(data, work, search, scratch, growth, blocks, rank)
        is_filled = _fill_histograms(data, work, search, chunk, growth, source, rank, pauses)
        if pauses or not is_filled:
            return


@routine
def _route(
    data: Layout,
    work: Workspace,
    search: Search,
    scratch: Scratch,
    growth: Growth,
    blocks: range,
    rank: int,
) -> None:
    tries = range(search.counters[FIRST_TRY], search.counters[STOP_TRY])
    for number in tries:
        parent = search.parents[number]
        node, histogram = search.nodes[parent], search.statuses[parent]["histogram"]
        if data.is_category[node["column"]]:
            cells = _cells(data, work, histogram, np.int64(node["column"]))
            fill_right_set(work.right_sets[rank, number], node, cells, growth, scratch)
    for first in blocks:
        for number in tries:
            parent = search.parents[number]
            node, here = search.nodes[parent], search.statuses[parent]["place"]
            places = work.places[first:]
            cells = data.by_column[node["column"]][first : first + work.block]
            if data.is_category[node["column"]]:
                split_by_set(places, cells, here, number, work.right_sets[rank, number])
            else:
                shift = np.int64(node["missing_right"])
                split_at_threshold(places, cells, here, number, shift, node["threshold"] - shift)


@routine
def _fill_histograms(
    data: Layout,
    work: Workspace,
    search: Search,
    chunk: Chunk,
    growth: Growth,
    source: Source,
    rank: int,
    pauses: bool,
) -> bool:
    """Fill this thread's columns of the wave's new histograms. False if another thread failed."""
    n_threads, first, stop = len(work.rows), search.counters[FIRST_TRY], search.counters[STOP_TRY]
    left, right = work.first_column[rank], work.first_column[rank + 1]
    words = range(np.uint64(data.first_word[left]), np.uint64(data.first_word[right]))
    n_rows, is_narrow = len(source.gradient), growth.cell_words == NARROW
    shares_rows, histograms = len(work.partials) > 0, work.histograms[first:stop]
    blocks, columns, own = range(0, n_rows, work.block), range(left, right), histograms
    if shares_rows:
        blocks = range(rank * work.block, n_rows, n_threads * work.block)
        columns, own = range(len(data.n_words)), work.partials[rank][: stop - first]
    elif not meet(work.barrier, n_threads):
        return False
    for number in range(first, stop):
        histogram, (smaller, larger) = own[number - first], _children(search, number)
        # A leaf too small to split needs no histogram, unless others hold some of its rows.
        is_final = not can_split(search.nodes[smaller]["count"], 0, growth)
        is_direct = number > 0 and is_final and not (shares_rows or pauses)
        search.statuses[larger]["is_complete"] = is_direct
        if search.statuses[smaller]["is_searched"] and not is_direct:
            for word in range(np.uint64(len(histogram))) if shares_rows else words:
                histogram[word] = 0
    for row in blocks:
        end, n_listed, ends = min(row + work.block, n_rows), 0, work.ends[rank][: stop - first]
        if first == 0 and is_narrow and is_mostly_drawn(work.bag, row, end):
            span = range(row, end - (end - row) % WORD)
            add_span(own[0], source, span, work.bag, columns, growth, chunk)
            row = span.stop
        for number in range(first, stop):
            smaller, larger = _children(search, number)
            status, sibling = search.statuses[smaller], search.statuses[larger]
            if status["is_searched"]:
                listed = work.rows[rank][n_listed:]
                rows = listed[: list_rows(work.places, work.bag, status["place"], row, end, listed)]
                if sibling["is_complete"]:
                    histogram, sign = work.histograms[sibling["histogram"]], -1
                else:
                    histogram, sign = own[number - first], 1
                if sign < 0 or not is_narrow:
                    add_or_take_out(histogram, source, rows, columns, growth, sign)
                elif len(source.bins):
                    add_rows(histogram, source, rows, columns, growth, chunk)
                else:
                    n_listed += len(rows)
            ends[number - first] = n_listed
        if n_listed:
            rows = work.rows[rank][:n_listed]
            add_wave(own, source, rows, ends, range(row, end), columns, growth, chunk)
    if shares_rows:
        if not meet(work.barrier, n_threads):
            return False
        for number in range(stop - first):
            histogram = histograms[number]
            for owner in range(n_threads * search.statuses[2 * (first + number)]["is_searched"]):
                partial = work.partials[owner, number]
                for word in words:
                    histogram[word] = (histogram[word] if owner else 0) + partial[word]
    return first > 0 or meet(work.barrier, n_threads)  # All read the root's totals next.


@macro
def _cells(data: Layout, work: Workspace, histogram: int, column: int) -> np.ndarray:
    first = data.first_word[column]
    return work.histograms[histogram][first : first + data.n_words[column]]


@formula
def _children(search: Search, number: int) -> tuple[int, int]:
    """The smaller and the larger child of a try. The root stands for both of try 0."""
    is_right = search.statuses[2 * number]["histogram"] == number
    return 2 * number - 1 + is_right, max(0, 2 * number - is_right)


@macro
def _newest(search: Search) -> range:
    return range(max(0, 2 * search.counters[FIRST_TRY] - 1), 2 * search.counters[STOP_TRY] - 1)


@routine
def _search_own_columns(
    data: Layout, work: Workspace, search: Search, scratch: Scratch, growth: Growth, rank: int
) -> None:
    nodes, drawn, newest = search.nodes, work.drawn[rank], _newest(search)
    if newest.start == 0:
        cells, whole = _cells(data, work, 0, 0), (0, 0, 0)
        for b in range(len(cells) // growth.cell_words):
            gradient, hessian, count = read_cell(cells, b, growth)
            whole = whole[0] + gradient, whole[1] + hessian, whole[2] + count
        rules.start_leaf(nodes, newest.start, whole, newest.start, growth.column_source)
    for new in newest:
        work.proposals[rank, new - newest.start] = nodes[new]
        proposal, status = work.proposals[rank, new - newest.start], search.statuses[new]
        number = (new + 1) // 2
        lowest, highest = proposal["lowest"], proposal["highest"]
        score = rules.score_to_beat(sums_of(proposal), lowest, highest, growth) + growth.min_gain
        if status["is_searched"] and can_split(proposal["count"], proposal["depth"], growth):
            draw_columns(nodes, search.parents, new, data.column_lists, growth, drawn)
            is_parents = status["histogram"] != number and not status["is_complete"]
            histogram, smaller = work.histograms[status["histogram"]], work.histograms[number]
            _screen(data, work, histogram, smaller, is_parents, sums_of(proposal), growth, rank)
            for column in range(work.first_column[rank], work.first_column[rank + 1]):
                if drawn[column]:
                    cells = _cells(data, work, status["histogram"], column)
                    is_category, direction = data.is_category[column], data.direction[column]
                    score = improve_split(
                        proposal, score, column, cells, is_category, direction, growth, scratch
                    )
        work.proposed_scores[rank, new - newest.start] = score


@routine
def _screen(
    data: Layout,
    work: Workspace,
    histogram: np.ndarray,
    smaller: np.ndarray,
    is_parents: bool,
    whole: Sums,
    growth: Growth,
    rank: int,
) -> None:
    """Take out the smaller child if the histogram is still the parent's, and strike from the drawn
    columns those that another is seen to beat."""
    columns, starts, lengths = (
        work.screened[rank, 0],
        work.screened[rank, 1],
        work.screened[rank, 2],
    )
    drawn, peaks, stop = work.drawn[rank], work.peaks[rank], work.first_column[rank + 1]
    screens = growth.cell_words == NARROW and not (growth.is_constrained or growth.draws_thresholds)
    n_listed = n_done = 0
    for column in range(work.first_column[rank], stop):
        first, n_words = data.first_word[column], data.n_words[column]
        for word in range(np.uint64(first), np.uint64(first + n_words * is_parents)):
            histogram[word] -= smaller[word]
        if (
            screens
            and drawn[column]
            and n_words >= 2 * FEWEST_BINS
            and not data.is_category[column]
        ):
            columns[n_listed], starts[n_listed], lengths[n_listed] = column, first, n_words
            n_listed += 1
        if n_listed - n_done == LANES or (column == stop - 1 and n_listed > max(n_done, 1)):
            for lane in range(n_listed, n_done + LANES):
                starts[lane], lengths[lane] = starts[n_done], lengths[n_done]
            fill_peaks(peaks[n_done:], histogram, starts[n_done:], lengths[n_done:], whole, growth)
            n_done = n_listed
    best = 0
    for at in range(n_done):
        best = at if peaks[at] > peaks[best] else best
    for at in range(n_done):
        drawn[columns[at]] = at == best


@routine
def _adopt_best_proposals(work: Workspace, search: Search) -> None:
    newest = _newest(search)
    for position in range(len(newest)):
        best = 0
        for other in range(1, len(work.rows)):
            if work.proposed_scores[other, position] > work.proposed_scores[best, position]:
                best = other
        search.nodes[newest.start + position] = work.proposals[best, position]


@routine
def _add_leaves(
    raw: np.ndarray, work: Workspace, search: Search, growth: Growth, blocks: range, rank: int
) -> None:
    leaves, values = work.leaves[rank], work.values[rank]
    fill_leaves(search, leaves)
    for place in range(search.counters[STOP_TRY]):
        leaf = search.nodes[leaves[place]]
        values[place] = rules.leaf_value(sums_of(leaf), leaf["lowest"], leaf["highest"], growth)
    for first in blocks:
        for row in range(np.uint64(first), np.uint64(min(first + work.block, len(raw)))):
            raw[row] += values[work.places[row]]
