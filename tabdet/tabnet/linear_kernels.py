"""Exact matrix products on tiles, for the CPU.

A tile is a flat tape for SIMD_WIDTH rows. Each slot is a SIMD vector over those rows, so every
operation is vectorised and a whole network's values stay in the cache.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tabdet.exact.compiler import kernel, routine
from tabdet.exact.primitives import MAGNITUDE_BITS, absolute, from_bits, maximum, to_bits
from tabdet.exact.simd import SIMD_WIDTH, add_product, element, load, splat, store
from tabdet.exact.sums import rounder, snap
from tabdet.exact.tiles import add_to, get, put
from tabdet.tabnet.program import LINEAR

TILES_PER_CHUNK = 16  # of rows whose products are added to the weights' gradient at once
CHUNK = TILES_PER_CHUNK * SIMD_WIDTH

Record = Any  # an `Op`, as a row of `Program.table`


@routine
def _add_product(
    out: np.ndarray,
    out_step: int,
    a: np.ndarray,
    a_step: int,
    a_inner_step: int,
    b: np.ndarray,
    size: int,
    inner: int,
) -> None:
    """For i < size: out[i * out_step] += sum over k of a[i * a_step + k * a_inner_step] * b[k].

    `out` and `b` are flat arrays of vectors. Six sums run at once, which fills AVX2's registers.
    """
    for i in range(0, size, 6):
        last = (size - 1) * a_step  # Spare sums repeat the last one, and are dropped.
        a0, a1 = a[i * a_step :], a[min((i + 1) * a_step, last) :]
        a2, a3 = a[min((i + 2) * a_step, last) :], a[min((i + 3) * a_step, last) :]
        a4, a5 = a[min((i + 4) * a_step, last) :], a[min((i + 5) * a_step, last) :]
        s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
        for k in range(inner):
            vector, at = load(b, k * SIMD_WIDTH), np.uint64(k * a_inner_step)
            s0, s1 = add_product(s0, a0[at], vector), add_product(s1, a1[at], vector)
            s2, s3 = add_product(s2, a2[at], vector), add_product(s3, a3[at], vector)
            s4, s5 = add_product(s4, a4[at], vector), add_product(s5, a5[at], vector)
        add_to(out, i * out_step, s0)
        if i + 1 < size:
            add_to(out, (i + 1) * out_step, s1)
        if i + 2 < size:
            add_to(out, (i + 2) * out_step, s2)
        if i + 3 < size:
            add_to(out, (i + 3) * out_step, s3)
        if i + 4 < size:
            add_to(out, (i + 4) * out_step, s4)
        if i + 5 < size:
            add_to(out, (i + 5) * out_step, s5)


@routine
def save_peak(tile: np.ndarray, start: int, count: int, saved: int) -> None:
    peak = splat(0.0)
    for i in range(count):
        peak = maximum(absolute(get(tile, start + i)), peak)
    put(tile, saved, peak)


@routine
def _round_rows(op: Record, tile: np.ndarray, start: int, count: int, out: np.ndarray) -> None:
    save_peak(tile, start, count, op.saved)
    grid = rounder(get(tile, op.saved), op.bits)
    for i in range(count):
        put(out, i, snap(get(tile, start + i), grid))


@routine
def linear(op: Record, tile: np.ndarray, weights: np.ndarray, scratch: np.ndarray) -> None:
    _round_rows(op, tile, op.source, op.groups * op.width, scratch)
    for i in range(op.groups * op.size):
        put(tile, op.target + i, splat(weights[op.bias + i]))
    for group in range(op.groups):
        out = tile[(op.target + group * op.size) * SIMD_WIDTH :]
        matrix = weights[op.weights + group * op.size * op.width :]
        x = scratch[group * op.width * SIMD_WIDTH :]
        _add_product(out, SIMD_WIDTH, matrix, op.width, 1, x, op.size, op.width)


@routine
def linear_backward(op: Record, tile: np.ndarray, weights: np.ndarray, scratch: np.ndarray) -> None:
    """On a tile of gradients."""
    _round_rows(op, tile, op.target, op.groups * op.size, scratch)
    for group in range(op.groups):
        out = tile[(op.source + group * op.width) * SIMD_WIDTH :]
        matrix = weights[op.weights + group * op.size * op.width :]
        delta = scratch[group * op.size * SIMD_WIDTH :]
        _add_product(out, SIMD_WIDTH, matrix, 1, op.width, delta, op.width, op.size)


@routine
def linear_gradient(
    op: Record,
    tiles: np.ndarray,
    gradient_tiles: np.ndarray,
    grids: np.ndarray,
    result: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Add a chunk of tiles to the gradient of a layer. `result` has SIMD_WIDTH spare entries."""
    n_rows = len(tiles) * SIMD_WIDTH
    panel, deltas = scratch[: CHUNK * SIMD_WIDTH], scratch[CHUNK * SIMD_WIDTH :]
    for group in range(op.groups):
        for i in range(op.size):
            unit, total = group * op.size + i, splat(0.0)
            for t in range(len(tiles)):
                delta = snap(get(gradient_tiles[t], op.target + unit), grids[1])
                store(deltas, i * n_rows + t * SIMD_WIDTH, delta)
                total += delta
            for row in range(SIMD_WIDTH):
                result[op.bias + unit] += element(total, row)
        # This product sums over rows, so transpose SIMD_WIDTH inputs at a time into `panel`.
        for first in range(0, op.width, SIMD_WIDTH):
            for t in range(len(tiles)):
                for j in range(SIMD_WIDTH):
                    x = splat(0.0)
                    if first + j < op.width:
                        x = snap(get(tiles[t], op.source + group * op.width + first + j), grids[0])
                    for row in range(SIMD_WIDTH):
                        panel[np.uint64((t * SIMD_WIDTH + row) * SIMD_WIDTH + j)] = element(x, row)
            out = result[op.weights + group * op.size * op.width + first :]
            _add_product(out, op.width, deltas, n_rows, 1, panel, op.size, n_rows)


@kernel
def round_weights(table: np.ndarray, weights: np.ndarray) -> None:
    """In place, for one member. Layers are numbered in the order of their first use."""
    newest_layer = -1
    for op in table:
        if op.kind == LINEAR and op.layer > newest_layer:
            newest_layer, peak = op.layer, 0
            entries = range(np.uint64(op.weights), np.uint64(op.bias))
            for i in entries:
                peak = max(peak, to_bits(weights[i]) & MAGNITUDE_BITS)
            grid = rounder(from_bits(peak), op.bits)
            for i in entries:
                weights[i] = snap(weights[i], grid)
