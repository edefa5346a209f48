"""Adding rows to a histogram, for the CPU.

An update is bound by its loads and stores. So a chunk of rows is added to four columns at a time,
whose cells stay in the L1 cache, and bins are loaded eight at once wherever they lie side by side.
Indices are unsigned throughout: numba checks a signed one for being negative at every use.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tabdet.exact.compiler import formula, macro, routine
from tabdet.exact.simd import load_eight_bytes, load_pair, pair, prefetch, store
from tabdet.internals import trailing_zeros
from tabdet.trees.growth_rules import NARROW, Growth, quantise

_CHUNK, _GROUP, _BYTES = 2048, 4, 8  # rows; columns; bins in a word
_COLUMNS_PER_PASS = 64  # a cache line of each row
_ROWS_AHEAD, _ROWS_PER_BURST = 16, 128
_MOST_ROWS_WOVEN_FOR_ONE = 25
_ONE, _TWO, _BYTE = np.uint64(1), np.uint64(2), np.uint64(255)


class Source(NamedTuple):
    """What the rows of one tree add."""

    bins: np.ndarray  # as in `BinnedRows`
    by_column: np.ndarray
    first_word: np.ndarray  # (columns + 1,): where a column starts in a histogram
    gradient: np.ndarray
    hessian: np.ndarray


class Chunk(NamedTuple):
    derivatives: np.ndarray  # (2, rows)
    cells: np.ndarray  # (rows * 2,): narrow ones
    packed: np.ndarray  # (columns of a pass / 8, rows): words of bins
    woven: np.ndarray  # (rows of a block,): words of four columns' bins

    @classmethod
    def new(cls, block: int) -> Chunk:
        """`block` is the most rows that `add_wave` is to take."""
        # Longer rows than are needed, so that they do not share cache sets.
        packed = np.empty((_COLUMNS_PER_PASS // _BYTES, _CHUNK + _BYTES), np.uint64)
        cells, woven = np.empty(2 * max(_CHUNK, block), np.int64), np.empty(block, np.uint32)
        return cls(np.empty((2, _CHUNK), np.float32), cells, packed, woven)


@routine
def add_span(
    histogram: np.ndarray,
    source: Source,
    span: range,
    bag: np.ndarray,
    wanted: range,
    growth: Growth,
    chunk: Chunk,
) -> None:
    """Add the rows of a span that are in the bag to the `wanted` columns of a narrow histogram.

    It starts at a multiple of 64 and has a multiple of 8 rows. The others add cells of 0.
    """
    for first in range(span.start, span.stop, _CHUNK):
        n_rows, cells = min(_CHUNK, span.stop - first), chunk.cells
        _fill_cells(cells, source.gradient[first:], source.hessian[first:], n_rows, growth)
        for word in range(-(-n_rows // 64)):
            absent = ~bag[first // 64 + word]
            while absent:
                store(cells, 128 * word + 2 * np.int64(trailing_zeros(absent)), pair(0, 0))
                absent &= absent - _ONE
        for start in range(wanted.start, wanted.stop, _GROUP):
            group, columns = _group(histogram, source, start, wanted)
            if wanted.stop - start >= _GROUP:
                _add_consecutive(group, _GROUP, columns, first, n_rows, cells)
            else:
                _add_consecutive(group, wanted.stop - start, columns, first, n_rows, cells)


@routine
def add_rows(
    histogram: np.ndarray,
    source: Source,
    rows: np.ndarray,
    wanted: range,
    growth: Growth,
    chunk: Chunk,
) -> None:
    """Add these rows to the `wanted` columns of a narrow histogram, from the bins by row."""
    for first in range(0, len(rows), _CHUNK):
        own = rows[first : first + _CHUNK]
        _gather_cells(chunk.cells, source, own, growth, chunk)
        for start in range(wanted.start, wanted.stop, _COLUMNS_PER_PASS):
            stop = min(start + _COLUMNS_PER_PASS, wanted.stop)
            _pack(chunk.packed, source.bins, own, start, stop)
            is_last = stop == wanted.stop
            following = rows[first + _CHUNK * is_last :][:_CHUNK], wanted.start if is_last else stop
            _add_packed(histogram, source, len(own), range(start, stop), chunk, *following)


@routine
def add_wave(
    histograms: np.ndarray,
    source: Source,
    rows: np.ndarray,
    ends: np.ndarray,
    span: range,
    wanted: range,
    growth: Growth,
    chunk: Chunk,
) -> None:
    """`add_rows` from the bins by column, for several nodes whose rows lie in one span. They are
    listed one node after another, up to its entry of `ends`.

    A small node reads a cache line for each bin. So where many rows are listed, four columns are
    first woven into one, which all nodes share.
    """
    for first in range(0, len(rows), _CHUNK):
        _gather_cells(chunk.cells[2 * first :], source, rows[first : first + _CHUNK], growth, chunk)
    weaves = len(ends) > 1 and len(rows) * _MOST_ROWS_WOVEN_FOR_ONE > len(span)
    words, woven, offset = chunk.packed[0], chunk.woven, np.uint64(span.start)
    for start in range(wanted.start, wanted.stop, _GROUP):
        a, b, c, d = _group(histograms[0], source, start, wanted)[1]
        for i in range(np.uint64(len(span) * weaves)):
            woven[i] = (
                a[offset + i] | b[offset + i] << 8 | c[offset + i] << 16 | d[offset + i] << 24
            )
        for node in range(len(ends)):
            group = _group(histograms[node], source, start, wanted)[0]
            for first in range(ends[node - 1] if node else 0, ends[node], _CHUNK):
                own, cells = rows[first : min(first + _CHUNK, ends[node])], chunk.cells[2 * first :]
                each = range(np.uint64(len(own)))
                for i in range(np.uint64(len(own) * weaves)):
                    words[i] = woven[own[i] - offset]
                for i in range(np.uint64(len(own) * (not weaves))):
                    words[i] = a[own[i]] | b[own[i]] << 8 | c[own[i]] << 16 | d[own[i]] << 24
                _add_words(group, wanted.stop - start, words, np.uint64(0), each, cells)


@routine
def add_or_take_out(
    histogram: np.ndarray,
    source: Source,
    rows: np.ndarray,
    wanted: range,
    growth: Growth,
    sign: int,
) -> None:
    """`add_rows` for cells of either width, or with a `sign` of -1 its reverse. It is slower."""
    width, is_narrow = np.uint64(growth.cell_words), growth.cell_words == NARROW
    for row in rows:
        units, curve = quantise(source.gradient[row], source.hessian[row], growth)
        cell = pair(units * sign, (curve + (is_narrow << growth.count_shift)) * sign)
        for column in range(np.uint64(wanted.start), np.uint64(wanted.stop)):
            b = source.bins[row, column] if len(source.bins) else source.by_column[column, row]
            word = np.uint64(source.first_word[column]) + width * b
            store(histogram, word, load_pair(histogram, word) + cell)
            if not is_narrow:
                histogram[word + _TWO] += sign


@routine
def _gather_cells(
    cells: np.ndarray, source: Source, rows: np.ndarray, growth: Growth, chunk: Chunk
) -> None:
    gradient, hessian = chunk.derivatives[0], chunk.derivatives[1]
    for i in range(np.uint64(len(rows))):
        gradient[i], hessian[i] = source.gradient[rows[i]], source.hessian[rows[i]]
    _fill_cells(cells, gradient, hessian, len(rows), growth)


@routine
def _fill_cells(
    cells: np.ndarray, gradient: np.ndarray, hessian: np.ndarray, n_rows: int, growth: Growth
) -> None:
    for i in range(np.uint64(n_rows)):
        units, curve = quantise(gradient[i], hessian[i], growth)
        cells[_TWO * i], cells[_TWO * i + _ONE] = units, curve + (1 << growth.count_shift)


@macro
def _group(histogram: np.ndarray, source: Source, start: int, wanted: range) -> Any:
    """Four columns' cells, and their bins. The last wanted column stands in for absent ones."""
    last, word, bins = wanted.stop - 1, source.first_word, source.by_column
    a, b, c, d = start, min(start + 1, last), min(start + 2, last), min(start + 3, last)
    group = histogram[word[a] :], histogram[word[b] :], histogram[word[c] :], histogram[word[d] :]
    return group, (bins[a], bins[b], bins[c], bins[d])


@formula
def _add(group: Any, size: int, a: Any, b: Any, c: Any, d: Any, cell: Any) -> None:
    """The bins are the low bytes. Callers have a copy of their loop for a `size` of 4, in which
    these tests fall away."""
    _add_one(group[0], a, cell)
    if size > 1:
        _add_one(group[1], b, cell)
    if size > 2:
        _add_one(group[2], c, cell)
    if size > 3:
        _add_one(group[3], d, cell)


@formula
def _add_one(cells: np.ndarray, b: Any, cell: Any) -> None:
    word = _TWO * (b & _BYTE)
    store(cells, word, load_pair(cells, word) + cell)


@formula
def _add_consecutive(
    group: Any, size: int, columns: Any, first: int, n_rows: int, cells: np.ndarray
) -> None:
    for word in range(np.uint64(n_rows // _BYTES)):
        i = word * np.uint64(_BYTES)
        row = np.uint64(first) + i
        a, b = load_eight_bytes(columns[0], row), load_eight_bytes(columns[1], row)
        c, d = load_eight_bytes(columns[2], row), load_eight_bytes(columns[3], row)
        for k in range(np.uint64(_BYTES)):
            shift, cell = np.uint64(8) * k, load_pair(cells, _TWO * (i + k))
            _add(group, size, a >> shift, b >> shift, c >> shift, d >> shift, cell)


@routine
def _pack(packed: np.ndarray, bins: np.ndarray, rows: np.ndarray, start: int, stop: int) -> None:
    """A row's last word is read from further left, so that it stays within the row."""
    flat, width, n_whole = bins[0], np.uint64(bins.shape[1]), (stop - start - 1) // _BYTES
    last = min(start + _BYTES * n_whole, bins.shape[1] - _BYTES)
    shift = np.uint64(8 * (start + _BYTES * n_whole - last))
    for i in range(np.uint64(len(rows))):
        row = rows[i] * width
        for k in range(_COLUMNS_PER_PASS // _BYTES - 1):  # A fixed count unrolls it.
            if k < n_whole:
                packed[k, i] = load_eight_bytes(flat, row + np.uint64(start + _BYTES * k))
        packed[np.uint64(n_whole), i] = load_eight_bytes(flat, row + np.uint64(last)) >> shift


@routine
def _add_packed(
    histogram: np.ndarray,
    source: Source,
    n_rows: int,
    wanted: range,
    chunk: Chunk,
    next_rows: np.ndarray,
    next_column: int,
) -> None:
    """Meanwhile it fetches what is to be packed next, a few rows at a time."""
    n_bursts = -(-len(wanted) // _GROUP) * -(-n_rows // _ROWS_PER_BURST)
    n_fetched, per_burst = 0, min(_ROWS_AHEAD, len(next_rows) // n_bursts + 1)
    for start in range(wanted.start, wanted.stop, _GROUP):
        group, at = _group(histogram, source, start, wanted)[0], start - wanted.start
        words, shift = chunk.packed[at // _BYTES], np.uint64(8 * (at % _BYTES))
        for first in range(0, n_rows, _ROWS_PER_BURST):
            for row in next_rows[n_fetched : n_fetched + per_burst]:
                prefetch(source.bins[row], next_column)
                prefetch(source.bins[row], next_column + _COLUMNS_PER_PASS - 1)
            n_fetched += per_burst
            rows = range(np.uint64(first), np.uint64(min(first + _ROWS_PER_BURST, n_rows)))
            _add_words(group, wanted.stop - start, words, shift, rows, chunk.cells)


@formula
def _add_words(
    group: Any, size: int, words: np.ndarray, shift: Any, rows: range, cells: np.ndarray
) -> None:
    if size >= _GROUP:
        _add_some(group, _GROUP, words, shift, rows, cells)
    else:
        _add_some(group, size, words, shift, rows, cells)


@formula
def _add_some(
    group: Any, size: int, words: np.ndarray, shift: Any, rows: range, cells: np.ndarray
) -> None:
    for i in rows:
        w, cell = words[i] >> shift, load_pair(cells, _TWO * i)
        _add(group, size, w, w >> np.uint64(8), w >> np.uint64(16), w >> np.uint64(24), cell)
