"""The operations of `reference` but for its matrix products, forward and backward, on one tile."""

from __future__ import annotations

import numpy as np

from tabdet.exact.compiler import routine
from tabdet.exact.elementary import SQRT_HALF, sigmoid
from tabdet.exact.primitives import absolute, indicator, maximum, where
from tabdet.exact.simd import SIMD_WIDTH, any_true, load, load_sixteen, splat, store
from tabdet.exact.sums import rounder, snap
from tabdet.exact.tiles import add, fetch, get, put
from tabdet.tabnet import formulas
from tabdet.tabnet import program as ops
from tabdet.tabnet.formulas import Dropout, entropy_slope, kept, piece, soft_clip
from tabdet.tabnet.linear_kernels import Record
from tabdet.tabnet.program import COLUMN_CONSTANTS, MEAN, MEDIAN, N_PIECES, PIECES, SPREAD


@routine
def apply(
    op: Record,
    tile: np.ndarray,
    weights: np.ndarray,
    constants: np.ndarray,
    noise: np.ndarray,
    dropout: Dropout,
    live: np.ndarray,
) -> None:
    kind, source, other, target, factor = op.kind, op.source, op.other, op.target, op.factor
    if kind == ops.GATE:
        _gate(op, tile, noise, dropout)
    elif kind in (ops.SPARSEMAX, ops.ENTMAX):
        _mask(op, tile, live)
    elif kind == ops.CODE:
        _code(op, tile, constants)
    elif kind == ops.LOOKUP:
        for row in range(SIMD_WIDTH):
            start = table_row(op, tile, constants, row)
            for i in range(op.size):
                tile[(target + i) * SIMD_WIDTH + row] = weights[start + i]
    elif kind == ops.SELECT:
        for group in range(op.groups):
            scale = get(tile, other + group) * factor
            for i in range(group * op.size, (group + 1) * op.size):
                put(tile, target + i, get(tile, source + i) * scale)
    elif kind == ops.ENTROPY:
        total, grid = splat(0.0), rounder(1.0, op.bits)
        for i in range(op.width):
            total += snap(formulas.entropy_term(get(tile, source + i)), grid)
        put(tile, target, get(tile, other) + total * factor)
    elif kind == ops.FILL:
        for i in range(op.size):
            put(tile, target + i, splat(factor))
    elif kind == ops.PRIOR:
        for i in range(op.size):
            put(tile, target + i, get(tile, other + i) * (factor - get(tile, source + i)))
    elif kind == ops.ADD_POSITIVE:
        for i in range(op.size):
            put(tile, target + i, get(tile, other + i) + maximum(get(tile, source + i), 0.0))
    elif kind == ops.STANDARDISE:
        centers, scales = constants[op.constants :], constants[op.constants + op.size :]
        for i in range(op.size):
            put(tile, target + i, (get(tile, source + i) - centers[i]) * scales[i])


@routine
def propagate(
    op: Record, tile: np.ndarray, gradients: np.ndarray, constants: np.ndarray, live: np.ndarray
) -> None:
    kind, source, other, size, factor = op.kind, op.source, op.other, op.size, op.factor
    d_source, d_other, d_target = op.d_source, op.d_other, op.d_target
    if kind == ops.GATE:
        for i in range(size):
            g = get(gradients, d_target + i)
            if other >= 0:
                g = g * SQRT_HALF
                put(gradients, d_other + i, g)
            put(tile, source + i, g * get(tile, source + i))
            put(tile, source + size + i, g * get(tile, source + size + i))
    elif kind in (ops.SPARSEMAX, ops.ENTMAX):
        _mask_backward(op, tile, gradients, live)
    elif kind == ops.SELECT:
        for group in range(op.groups):
            scale, total = get(tile, other + group) * factor, splat(0.0)
            for i in range(group * size, (group + 1) * size):
                g = get(gradients, d_target + i)
                add(gradients, d_source + i, g * scale)
                total += g * get(tile, source + i)
            add(gradients, d_other + group, total * factor)
    elif kind == ops.ENTROPY:
        g = get(gradients, d_target)
        for k in range(_list_positive(tile, source, op.width, live)):
            i = live[k]
            add(gradients, d_source + i, entropy_slope(get(tile, source + i)) * (g * factor))
        add(gradients, d_other, g)
    elif kind == ops.PRIOR:
        for i in range(size):
            g = get(gradients, d_target + i)
            add(gradients, d_source + i, 0.0 - g * get(tile, other + i))
            add(gradients, d_other + i, g * (factor - get(tile, source + i)))
    elif kind == ops.ADD_POSITIVE:
        for i in range(size):
            g = get(gradients, d_target + i)
            add(gradients, d_source + i, where(get(tile, source + i) > 0.0, g, 0.0))
            add(gradients, d_other + i, g)
    elif kind == ops.STANDARDISE:
        scales = constants[op.constants + size :]
        for i in range(size):
            add(gradients, d_source + i, get(gradients, d_target + i) * scales[i])


@routine
def table_row(op: Record, tile: np.ndarray, constants: np.ndarray, row: int) -> int:
    """Where a row's category begins among the weights."""
    level = tile[op.source * SIMD_WIDTH + row]
    is_known = 0 <= level < op.width and constants[op.constants + int(level)] > 0
    return op.weights + (int(level) + 1 if is_known else 0) * op.size


@routine
def _code(op: Record, tile: np.ndarray, constants: np.ndarray) -> None:
    for column in range(op.groups):
        table, target = constants[column * COLUMN_CONSTANTS :], op.target + column * op.size
        x = get(tile, op.source + column)
        present = x <= np.inf
        z = (soft_clip(x, table[MEDIAN], table[SPREAD]) - table[MEAN]) * table[ops.INVERSE_STD]
        put(tile, target, where(present, z, 0.0))
        if op.size > 1:
            put(tile, target + 1, 1.0 - indicator(present))
            for i in range(N_PIECES):
                value = piece(z, table[PIECES + i], table[PIECES + N_PIECES + i])
                mean = table[PIECES + 2 * N_PIECES + i]
                put(tile, target + 2 + i, where(present, value - mean, 0.0))


@routine
def _gate(op: Record, tile: np.ndarray, noise: np.ndarray, dropout: Dropout) -> None:
    size, source, other, target, unit = op.size, op.source, op.other, op.target, op.unit
    # A sigmoid is a long chain of steps. In a loop of their own, more of them overlap.
    first, end = (source + size) * SIMD_WIDTH, (source + 2 * size) * SIMD_WIDTH
    for at in range(first, end - 15, 16):
        fetch(tile, end + 3 * (at - first), 48)  # Meanwhile, the slots that are written next.
        store(tile, at, sigmoid(load_sixteen(tile, at)))
    if (end - first) % 16:
        store(tile, end - SIMD_WIDTH, sigmoid(load(tile, end - SIMD_WIDTH)))
    for i in range(size):
        keep = kept(load(noise, 0), unit + i, dropout) if dropout.threshold else splat(1.0)
        value, opening = get(tile, source + i), get(tile, source + size + i)
        output, value_slope, gate_slope = formulas.gated(value, opening, keep)
        put(tile, source + i, value_slope)
        put(tile, source + size + i, gate_slope)
        put(tile, target + i, output if other < 0 else (get(tile, other + i) + output) * SQRT_HALF)


@routine
def _list_positive(tile: np.ndarray, start: int, count: int, live: np.ndarray) -> int:
    """A mask's entries that some row uses. The gradients of the others are multiplied by 0."""
    n_live = 0
    for i in range(count):
        live[np.uint64(n_live)] = i
        n_live += any_true(get(tile, start + i) > 0.0)
    return n_live


@routine
def _mask(op: Record, tile: np.ndarray, live: np.ndarray) -> None:
    is_entmax, grid = op.kind == ops.ENTMAX, rounder(1.0, op.bits)
    source, other, target, saved, factor = op.source, op.other, op.target, op.saved, op.factor
    top = splat(-np.inf)
    for i in range(op.size):
        score = get(tile, source + i) * get(tile, other + i) * factor
        put(tile, target + i, score)
        top = maximum(score, top)
    threshold, n_live = splat(-1.0), 0
    for slot in range(target, target + op.size):
        score = (get(tile, slot) - top) * (0.5 if is_entmax else 1.0)
        put(tile, slot, score)
        live[np.uint64(n_live)] = slot
        n_live += any_true(score > threshold)
    for _ in range(formulas.MOST_NEWTON_STEPS):
        total = total_slope = splat(0.0)
        n_before, n_live = n_live, 0  # The threshold only rises, so a slot below it stays there.
        for k in range(n_before):
            slot = live[k]
            share, slope = formulas.mask_terms(get(tile, slot), threshold, is_entmax)
            total += snap(share, grid)
            total_slope += snap(slope, grid)
            live[np.uint64(n_live)] = slot
            n_live += any_true(slope > 0.0)
        step = formulas.threshold_step(total, total_slope, is_entmax)
        if not any_true(step > 0.0):
            break
        threshold += step
    for i in range(op.size):
        share, slope = formulas.mask_terms(get(tile, target + i), threshold, is_entmax)
        put(tile, target + i, share)
        put(tile, saved + i, slope)


@routine
def _mask_backward(op: Record, tile: np.ndarray, gradients: np.ndarray, live: np.ndarray) -> None:
    source, other, saved, factor = op.source, op.other, op.saved, op.factor
    d_source, d_other, d_target = op.d_source, op.d_other, op.d_target
    peak = total = total_slope = splat(0.0)
    n_live = _list_positive(tile, saved, op.size, live)
    for k in range(n_live):
        i = live[k]
        peak = maximum(absolute(get(gradients, d_target + i) * get(tile, saved + i)), peak)
    grid, slope_grid = rounder(peak, op.bits), rounder(1.0, op.bits)
    for k in range(n_live):
        i = live[k]
        total += snap(get(gradients, d_target + i) * get(tile, saved + i), grid)
        total_slope += snap(get(tile, saved + i), slope_grid)
    mean = total / total_slope
    for k in range(n_live):
        i = live[k]
        g = (get(gradients, d_target + i) - mean) * get(tile, saved + i) * factor
        add(gradients, d_source + i, g * get(tile, other + i))
        add(gradients, d_other + i, g * get(tile, source + i))
