"""Exact matrix products on tiles, for the CPU.

A tile is a flat tape for SIMD_WIDTH rows, in which each slot is a SIMD vector over those rows.
Every product rounds a few rows of one operand into a `panel`, which stays in the fastest cache
while all of the other operand passes by. So no rounded copy of the weights is kept.

An input is live if its mask lets it through for some row at hand. The others are 0, and their
gradients would be multiplied by 0, so products leave them out.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tabdet.exact.compiler import formula, kernel, routine
from tabdet.exact.primitives import MAGNITUDE_BITS, Values, absolute, from_bits, maximum, to_bits
from tabdet.exact.simd import (
    SIMD_WIDTH,
    add_product,
    any_true,
    horizontal_sum,
    load,
    prefetch,
    splat,
    store,
)
from tabdet.exact.sums import rounder, snap
from tabdet.exact.tiles import add, add_to, fetch, get, keep_order, put, transpose
from tabdet.tabnet.program import LINEAR

PANEL = 6  # sums that run at once, which fills AVX2's registers
CHUNK = 128  # rows whose products are added to the weights' gradient at once
INPUTS_PER_CHUNK = 192
_WIDTH_TO_FETCH = 64

Record = Any  # a row of `Placement.table`


class Scratch(NamedTuple):
    operands: np.ndarray  # those that pass by the panel, rounded
    panel: np.ndarray
    sums: np.ndarray  # a tile of PANEL slots
    live: np.ndarray  # indices of inputs, or of a mask's entries
    entries: np.ndarray  # `Placement.entries`


@formula
def _panel_size(n_left: int) -> int:
    """Four sums also keep the processor busy, and waste less at the end."""
    return min(4, n_left) if n_left <= 8 and n_left != 5 and n_left != 6 else min(PANEL, n_left)


@formula
def _sums(a: np.ndarray, steps: Any, b: np.ndarray, at: int, inner: int, count: int) -> Any:
    """For i < count: the sum over k of a[i * steps[0] + k * steps[1]] * (vector k from b[at]).

    It reads 4 or PANEL rows of `a`, and the spare sums mean nothing.
    """
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
    step = np.uint64(steps[0])
    i2, i3, i4, i5 = step + step, np.uint64(3) * step, np.uint64(4) * step, np.uint64(5) * step
    if count > 4:
        for k in range(inner):
            x, i = load(b, at + k * SIMD_WIDTH), np.uint64(k * steps[1])
            s0, s1 = add_product(s0, a[i], x), add_product(s1, a[i + step], x)
            s2, s3 = add_product(s2, a[i + i2], x), add_product(s3, a[i + i3], x)
            s4, s5 = add_product(s4, a[i + i4], x), add_product(s5, a[i + i5], x)
            keep_order()  # Or LLVM unrolls, loads early and spills sums, at half the speed.
    else:
        for k in range(inner):
            x, i = load(b, at + k * SIMD_WIDTH), np.uint64(k * steps[1])
            s0, s1 = add_product(s0, a[i], x), add_product(s1, a[i + step], x)
            s2, s3 = add_product(s2, a[i + i2], x), add_product(s3, a[i + i3], x)
    return s0, s1, s2, s3, s4, s5


@formula
def _add_sums(out: np.ndarray, at: int, step: int, sums: Any, count: int) -> None:
    add_to(out, at, sums[0])
    if count > 1:
        add_to(out, at + step, sums[1])
    if count > 2:
        add_to(out, at + 2 * step, sums[2])
    if count > 3:
        add_to(out, at + 3 * step, sums[3])
    if count > 4:
        add_to(out, at + 4 * step, sums[4])
    if count > 5:
        add_to(out, at + 5 * step, sums[5])


@formula
def _put_sums(out: np.ndarray, sums: Any) -> None:
    put(out, 0, sums[0])
    put(out, 1, sums[1])
    put(out, 2, sums[2])
    put(out, 3, sums[3])
    put(out, 4, sums[4])
    put(out, 5, sums[5])


@formula
def peak_of(tile: np.ndarray, start: int, count: int) -> Values:
    peak = splat(0.0)
    for i in range(count):
        peak = maximum(absolute(get(tile, start + i)), peak)
    return peak


@formula
def round_rows(op: Record, tile: np.ndarray, start: int, count: int, out: Any, at: int) -> Values:
    """Into `out`, from slot `at`. Returns each row's largest magnitude."""
    peak = peak_of(tile, start, count)
    grid = rounder(peak, op.bits)
    for i in range(count):
        put(out, at + i, snap(get(tile, start + i), grid))
    return peak


@routine
def _list_live(op: Record, tiles: np.ndarray, scratch: Scratch) -> int:
    """Their number, or the layer's width if too few are dead to repay picking out the others."""
    if op.slopes < 0:
        return op.width
    n_live = 0
    for column in range(op.width):
        slot = op.slopes + scratch.entries[column]
        for t in range(len(tiles)):
            if any_true(get(tiles[t], slot) > 0.0):
                scratch.live[n_live] = column
                n_live += 1
                break
    return n_live if 4 * n_live <= 3 * op.width else op.width


@routine
def linear(
    op: Record, tiles: np.ndarray, weights: np.ndarray, grid: float, scratch: Scratch
) -> None:
    x, panel, live = scratch.operands, scratch.panel, scratch.live
    width, size, source, target, bias = op.width, op.size, op.source, op.target, op.bias
    inner = _list_live(op, tiles, scratch)
    n_inputs = op.groups * inner
    for t in range(len(tiles)):
        tile, at = tiles[t], t * n_inputs
        if inner == width:
            put(tile, op.saved, round_rows(op, tile, source, n_inputs, x, at))
        else:
            for k in range(inner):
                put(x, at + k, get(tile, source + live[k]))
            put(tile, op.saved, round_rows(op, x, at, inner, x, at))
    # While one panel is in use, each tile fetches a share of the next.
    share = -(-PANEL * width // len(tiles)) if inner == width >= _WIDTH_TO_FETCH else 0
    for group in range(op.groups):
        unit, stop = group * size, (group + 1) * size
        while unit < stop:
            count, first = _panel_size(stop - unit), op.weights + unit * width
            if inner == width:
                for i in range(np.uint64(count * width)):
                    panel[i] = snap(weights[np.uint64(first) + i], grid)
            else:
                for i in range(count):
                    row = np.uint64(first + i * width)
                    for k in range(inner):
                        panel[np.uint64(i * inner + k)] = snap(
                            weights[row + np.uint64(live[k])], grid
                        )
            for t in range(len(tiles)):
                tile, at = tiles[t], (t * n_inputs + group * inner) * SIMD_WIDTH
                fetch(weights, first + count * width + t * share, share)
                for i in range(PANEL):
                    if i < count:
                        put(tile, target + unit + i, splat(weights[np.uint64(bias + unit + i)]))
                sums = _sums(panel, (inner, 1), x, at, inner, count)
                _add_sums(tile, (target + unit) * SIMD_WIDTH, SIMD_WIDTH, sums, count)
            unit += count


@routine
def linear_backward(
    op: Record,
    tiles: np.ndarray,
    gradients: np.ndarray,
    weights: np.ndarray,
    grid: float,
    scratch: Scratch,
) -> None:
    """For a layer of one group, whose rounded output gradients are the operands, tile by tile."""
    deltas, panel, live = scratch.operands, scratch.panel, scratch.live
    width, size, first, d_source = op.width, op.size, op.weights, op.d_source
    n_live, column = _list_live(op, tiles, scratch), 0
    has_room = op.bias + SIMD_WIDTH <= len(weights)  # to load a whole vector at the matrix's end
    while column < n_live:
        count = _panel_size(n_live - column)
        if n_live == width and has_room:
            for k in range(size):
                put(panel, k, snap(load(weights, first + k * width + column), grid))
        else:
            for i in range(count):
                at = first + (column + i if n_live == width else live[column + i])
                for k in range(size):
                    weight = weights[np.uint64(at + k * width)]
                    panel[np.uint64(k * SIMD_WIDTH + i)] = snap(weight, grid)
        for t in range(len(gradients)):
            # If the inputs are a gate's, its slopes lie before them and are needed next.
            ahead = (op.source - 2 * (width - column)) * SIMD_WIDTH
            fetch(tiles[t], ahead, 2 * PANEL * SIMD_WIDTH)
            sums = _sums(panel, (1, SIMD_WIDTH), deltas, t * size * SIMD_WIDTH, size, count)
            if n_live == width:
                _add_sums(gradients[t], (d_source + column) * SIMD_WIDTH, SIMD_WIDTH, sums, count)
            else:
                _put_sums(scratch.sums, sums)
                for i in range(count):
                    add(gradients[t], d_source + live[column + i], get(scratch.sums, i))
        column += count


@routine
def linear_gradient(
    op: Record, tiles: np.ndarray, grids: np.ndarray, result: np.ndarray, scratch: Scratch
) -> None:
    """Add a chunk of tiles to the gradient of a layer. `result` has SIMD_WIDTH spare entries."""
    x, panel, live = scratch.operands, scratch.panel, scratch.live
    width, size, deltas, grid = op.width, op.size, op.deltas, grids[1]
    n_rows, n_live = len(tiles) * SIMD_WIDTH, _list_live(op, tiles, scratch)
    if n_live == width:
        for column in range(width):
            live[column] = column
    for group in range(op.groups):
        for first in range(0, max(1, n_live), INPUTS_PER_CHUNK):
            inputs = live[first : min(first + INPUTS_PER_CHUNK, n_live)]
            _transpose_inputs(tiles, op.source + group * width, inputs, grids[0], x)
            unit, stop = group * size, (group + 1) * size
            while unit < stop:
                count = _panel_size(stop - unit)
                for i in range(count):
                    total = splat(0.0)
                    for t in range(len(tiles)):
                        delta = snap(get(tiles[t], deltas + unit + i), grid)
                        store(panel, i * CHUNK + t * SIMD_WIDTH, delta)
                        total += delta
                    if first == 0:
                        result[op.bias + unit + i] += horizontal_sum(total)
                n_fetched, share = 0, -(-n_rows // max(1, len(inputs)))
                for column in range(0, len(inputs), SIMD_WIDTH):
                    # The next panel comes from main memory, a few tiles at a time.
                    for t in range(n_fetched, min(n_fetched + share, len(tiles))):
                        fetch(tiles[t], (deltas + unit + count) * SIMD_WIDTH, PANEL * SIMD_WIDTH)
                    n_fetched += share
                    row = op.weights + unit * width
                    at = row + inputs[column]
                    for i in range(count):
                        prefetch(result, at + i * width + SIMD_WIDTH)
                    sums = _sums(panel, (CHUNK, 1), x, column * n_rows, n_rows, count)
                    if n_live == width:
                        _add_sums(result, at, width, sums, count)
                        continue
                    _put_sums(scratch.sums, sums)
                    for j in range(min(SIMD_WIDTH, len(inputs) - column)):
                        at = row + inputs[column + j]
                        for i in range(count):
                            value = scratch.sums[np.uint64(i * SIMD_WIDTH + j)]
                            result[np.uint64(at + i * width)] += value
                unit += count


@routine
def _transpose_inputs(
    tiles: np.ndarray, start: int, inputs: np.ndarray, grid: float, out: np.ndarray
) -> None:
    """To (runs of SIMD_WIDTH inputs, rows, SIMD_WIDTH), rounded and filled up with zeros."""
    for t in range(len(tiles)):
        tile, ahead = tiles[t], tiles[min(t + 1, len(tiles) - 1)]
        for first in range(0, len(inputs), SIMD_WIDTH):
            at = first * len(tiles) + t * SIMD_WIDTH
            for i in range(SIMD_WIDTH):
                x = splat(0.0)
                if first + i < len(inputs):
                    slot = start + inputs[np.uint64(first + i)]
                    fetch(ahead, slot * SIMD_WIDTH, SIMD_WIDTH)
                    x = snap(get(tile, slot), grid)
                put(out, at + i, x)
            transpose(out, at * SIMD_WIDTH)


@kernel
def find_grids(table: np.ndarray, weights: np.ndarray, grids: np.ndarray) -> None:
    """Each matrix's rounding constant. Layers are numbered in the order of their first use."""
    newest_layer = -1
    for op in table:
        if op.kind == LINEAR and op.layer > newest_layer:
            newest_layer, peak = op.layer, 0
            for i in range(np.uint64(op.weights), np.uint64(op.bias)):
                peak = max(peak, to_bits(weights[i]) & MAGNITUDE_BITS)
            grids[op.layer] = rounder(from_bits(peak), op.bits)
