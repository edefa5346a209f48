"""The memory in which a `KernelGrower` works, and how its threads share out a table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabdet.memory import aligned_zeros
from tabdet.parallel import barrier, workers
from tabdet.trees import waves
from tabdet.trees.grower import BinnedRows
from tabdet.trees.growth_rules import N_BINS, NODE
from tabdet.trees.partition import WORD, in_words
from tabdet.trees.screening_kernels import LANES, OVERREAD

# With fewer columns than this for each, threads share out rows, and merge their histograms.
_FEW_COLUMNS = 32
_MIN_CELLS_PER_WORD = 128  # table cells per histogram word, for that merge to pay off
# A block's rows and a wave's histograms stay in the L2 cache, while all its splits use them.
_ROWS_IN_CACHE, _WORDS_IN_CACHE = 2**14, 2**16
_WIDEST_WAVE = 32
_FEWEST_COLUMNS_BY_ROW, _MOST_CELLS_BY_ROW = 8, 2**27


class Layout(NamedTuple):
    bins: np.ndarray
    by_column: np.ndarray
    keys: np.ndarray
    is_category: np.ndarray
    direction: np.ndarray
    column_lists: np.ndarray
    n_words: np.ndarray  # (columns,): in the cells of all bins
    first_word: np.ndarray  # (columns + 1,): where a column starts in a histogram


class Workspace(NamedTuple):
    """A leading axis of `n_threads` gives each thread its own."""

    barrier: np.ndarray
    first_column: np.ndarray  # (n_threads + 1,)
    block: int  # Threads own blocks in turn, so that sorted data still loads them evenly.
    places: np.ndarray  # (rows,)
    bag: np.ndarray  # (rows / WORD,): masks
    histograms: np.ndarray  # (tries + 1, words)
    partials: np.ndarray  # (n_threads or 0, widest wave, words): histograms of one thread's rows
    rows: np.ndarray  # (n_threads, block): those of one node, or of a wave
    ends: np.ndarray  # (n_threads, widest wave): where each node's rows end, if several are listed
    proposals: np.ndarray  # (n_threads, 2 * widest wave): the best splits in a thread's columns
    proposed_scores: np.ndarray
    right_sets: np.ndarray  # (n_threads, tries + 1, N_BINS / 8), for splits of categories
    leaves: np.ndarray  # (n_threads, tries + 1): by place
    values: np.ndarray
    drawn: np.ndarray  # (n_threads, columns)
    screened: np.ndarray  # (n_threads, 3, columns + LANES): columns, first words, numbers of words
    peaks: np.ndarray  # (n_threads, columns + LANES): their best scores


def reads_by_row(n_rows: int, n_columns: int) -> bool:
    """Whether a second copy of the bins is worth its memory. It serves the small nodes of a wide
    table. Those of a long one are served in waves, which share what they read."""
    return n_columns >= _FEWEST_COLUMNS_BY_ROW and n_rows * n_columns <= _MOST_CELLS_BY_ROW


def lay_out(rows: BinnedRows, cell_words: int) -> Layout:
    bins, by_column, keys, n_bins, is_category, direction, lists = (each.numpy() for each in rows)
    n_words, bins = cell_words * n_bins, bins if reads_by_row(*bins.shape) else bins[:0]
    # Pad each column to an odd number of cache lines, or their hot bins would share cache sets.
    first_word = np.cumsum([0, *(((n_words + 7) // 8 | 1) * 8)])
    return Layout(bins, by_column, keys, is_category, direction, lists, n_words, first_word)


def allocate(data: Layout, n_threads: int, max_leaves: int) -> Workspace:
    (n_columns, n_rows), n_words = data.by_column.shape, int(data.first_word[-1])
    n_places = waves.most_tries(max_leaves) + 1
    # Speculative splits pay off only if they save passes over main memory, or messages.
    is_cached = n_rows <= 8 * _ROWS_IN_CACHE and workers.alone()
    widest = 1 if is_cached else _WIDEST_WAVE  # All workers must agree, whatever their rows.
    if len(data.bins) and workers.alone():
        widest = max(1, min(widest, _WORDS_IN_CACHE // n_words))
    cached_rows = max(_ROWS_IN_CACHE, 4 * n_words)
    block = in_words(min(cached_rows, n_rows // (n_threads * n_threads) + 1))
    is_long = data.by_column.size > _MIN_CELLS_PER_WORD * n_words
    shares_rows = n_threads > 1 and n_columns < _FEW_COLUMNS * n_threads and is_long
    return Workspace(
        barrier=barrier.new_barrier(),
        first_column=np.arange(n_threads + 1) * n_columns // n_threads,
        block=block,
        places=np.zeros(in_words(n_rows), np.min_scalar_type(n_places)),
        bag=np.zeros(in_words(n_rows) // WORD, np.uint64),
        histograms=aligned_zeros((n_places, n_words), np.int64, OVERREAD),
        partials=aligned_zeros((n_threads * shares_rows, widest, n_words), np.int64, OVERREAD),
        rows=np.empty((n_threads, block + WORD), np.uint32),
        ends=np.empty((n_threads, widest), np.int64),
        proposals=np.zeros((n_threads, 2 * widest), NODE),
        proposed_scores=np.empty((n_threads, 2 * widest)),
        right_sets=np.empty((n_threads, n_places, N_BINS // 8), np.uint8),
        leaves=np.empty((n_threads, n_places), np.int64),
        values=np.empty((n_threads, n_places)),
        drawn=np.empty((n_threads, n_columns), bool),
        screened=np.zeros((n_threads, 3, n_columns + LANES), np.int64),
        peaks=np.empty((n_threads, n_columns + LANES)),
    )
