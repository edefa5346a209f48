"""A split applied to 64 rows at once, for kernels that grow trees or predict with them.

Rows are never moved. Each has a `place`, which names the leaf that it is in: a left child keeps
its parent's place, and a right child gets a new one. Comparing bytes in vectors is so fast that
trying a split on all rows costs less than keeping lists of the rows that it applies to.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tabdet.exact.compiler import intrinsic, routine
from tabdet.exact.primitives import Values
from tabdet.exact.simd import Vector, address_of, convert
from tabdet.internals import trailing_zeros
from tabdet.trees.growth_rules import Growth, in_bag

WORD = 64  # rows in a vector, and bits in a mask of them
_ONE = np.uint64(1)


def in_words(n_rows: int) -> int:
    """Round up to a multiple of WORD, as an array of places needs."""
    return -(-n_rows // WORD) * WORD


@routine
def draw_rows(
    trains: np.ndarray,
    keys: np.ndarray,
    growth: Growth,
    start: int,
    stop: int,
    bag: np.ndarray,
    places: np.ndarray,
) -> None:
    """Put the rows in the root, and mark those that the tree learns from."""
    for row in range(np.uint64(start), np.uint64(stop)):
        places[row] = 0
    for first in range(start, stop, WORD):
        mask, own, own_keys = np.uint64(0), trains[first : min(first + WORD, stop)], keys[first:]
        if growth.row_threshold == 2**32 and len(own) == WORD:
            mask = _rows_at(own.view(np.uint8), 0, 1)
        elif growth.row_threshold == 2**32:
            for i in range(np.uint64(len(own))):
                mask |= np.uint64(own[i]) << i
        else:
            for i in range(np.uint64(len(own))):
                mask |= np.uint64(own[i] & in_bag(own_keys[i], growth)) << i
        bag[first // WORD] = mask


@routine
def is_mostly_drawn(bag: np.ndarray, start: int, stop: int) -> bool:
    """Whether it is quicker to pass over all of these rows than to list those in the bag."""
    n_drawn = 0
    for word in range(start // WORD, stop // WORD):
        n_drawn += count_ones(bag[word])
    return 4 * n_drawn > 3 * (stop - start)


@routine
def split_at_threshold(
    places: np.ndarray, cells: np.ndarray, here: int, there: int, shift: Values, threshold: Values
) -> None:
    """Move the rows for which `(cell - shift) % 256 > threshold`."""
    whole = len(cells) - len(cells) % WORD
    for first in range(0, whole, WORD):
        _move_word(places, cells, first, here, there, shift, threshold)
    for row in range(np.uint64(whole), np.uint64(len(cells))):
        moves = (places[row] == here) & ((cells[row] - shift) & 255 > threshold)
        places[row] = there if moves else places[row]


@routine
def split_by_set(
    places: np.ndarray, cells: np.ndarray, here: int, there: int, members: np.ndarray
) -> None:
    """Move the rows whose cell is a set bit of `members`, which is 32 bytes."""
    for first in range(0, len(cells), WORD):
        mask = _rows_at(places, first, here)
        while mask:
            row = np.uint64(first) + trailing_zeros(mask)
            if row < np.uint64(len(cells)):
                is_member = (members[cells[row] >> 3] >> (cells[row] & 7)) & 1
                places[row] = here + (there - here) * np.int64(is_member)
            mask &= mask - _ONE


@routine
def list_rows(
    places: np.ndarray, among: np.ndarray, place: int, start: int, stop: int, rows: np.ndarray
) -> np.int64:
    """List and count the rows at a place that are set in the masks `among`."""
    count = np.uint64(0)
    for first in range(np.uint64(start), np.uint64(stop), np.uint64(WORD)):
        mask = _rows_at(places, first, place) & among[first // np.uint64(WORD)]
        at, count = count, count + np.uint64(count_ones(mask))
        while True:  # Four at a time, unconditionally: a branch for each row would be mispredicted.
            for i in range(np.uint64(4)):
                rows[at + i] = first + trailing_zeros(mask)
                mask &= mask - _ONE
            if not mask:
                break
            at += np.uint64(4)
    return np.int64(count)


def _load(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> tuple[Any, Any]:
    vector = context.get_value_type(Vector(array_type.dtype, WORD))
    address = address_of(context, builder, array_type, array, index, vector)
    return address, builder.load(address, align=1)


def _splat(context: Any, builder: Any, array_type: Any, value: Any) -> Any:
    return convert(context, builder, value, types.int64, Vector(array_type.dtype, WORD))


@intrinsic
def count_ones(typing: Any, mask: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def _rows_at(typing: Any, places: Any, first: Any, place: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _, found = _load(context, builder, places, values[0], values[1])
        is_there = builder.icmp_unsigned("==", found, _splat(context, builder, places, values[2]))
        return builder.bitcast(is_there, ir.IntType(WORD))

    return types.uint64(places, types.int64, types.int64), codegen


@intrinsic
def _move_word(
    typing: Any, places: Any, cells: Any, first: Any, here: Any, there: Any, shift: Any, limit: Any
) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, found = _load(context, builder, places, values[0], values[2])
        _, bins = _load(context, builder, cells, values[1], values[2])
        old, new = (_splat(context, builder, places, value) for value in values[3:5])
        by, threshold = (_splat(context, builder, cells, value) for value in values[5:])
        is_beyond = builder.icmp_unsigned(">", builder.sub(bins, by), threshold)
        moves = builder.and_(builder.icmp_unsigned("==", found, old), is_beyond)
        builder.store(builder.select(moves, new, found), address, align=1)

    return types.void(places, cells, *[types.int64] * 5), codegen
