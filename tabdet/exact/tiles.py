"""Tiles: flat arrays in which each slot holds one number for each of SIMD_WIDTH rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from torch import Tensor

from tabdet.exact.compiler import formula, intrinsic
from tabdet.exact.primitives import Values
from tabdet.exact.simd import SIMD_WIDTH, address_of, load, prefetch, store


@formula
def add_to(array: np.ndarray, index: int, vector: Values) -> None:
    store(array, index, load(array, index) + vector)


@formula
def get(tile: np.ndarray, slot: Values) -> Values:
    return load(tile, slot * SIMD_WIDTH)


@formula
def put(tile: np.ndarray, slot: Values, vector: Values) -> None:
    store(tile, slot * SIMD_WIDTH, vector)


@formula
def add(tile: np.ndarray, slot: Values, vector: Values) -> None:
    add_to(tile, slot * SIMD_WIDTH, vector)


@formula
def fetch(array: np.ndarray, start: int, count: int) -> None:
    """Ask for these numbers to be brought into the cache. They may lie outside the array."""
    for at in range(start, start + count, 8):  # A cache line holds 8.
        prefetch(array, at)


@intrinsic
def keep_order(typing: Any) -> Any:
    """No instruction, but the compiler moves no load or store across it."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.fence("acq_rel", "singlethread")

    return types.void(), codegen


@intrinsic
def transpose(typing: Any, array: Any, index: Any) -> Any:
    """In place, the square of SIMD_WIDTH vectors that starts at `array[index]`."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, i32 = range(SIMD_WIDTH), ir.IntType(32)
        vector, order = ir.VectorType(ir.DoubleType(), SIMD_WIDTH), ir.VectorType(i32, SIMD_WIDTH)
        first = address_of(context, builder, array, values[0], values[1], vector)
        addresses = [builder.gep(first, [i32(i)]) for i in lanes]
        rows = [builder.load(address, align=8) for address in addresses]
        for bit in (1 << n for n in range(SIMD_WIDTH.bit_length() - 1)):
            # Swap this bit of each element's row with the same bit of its lane.
            low = order([SIMD_WIDTH + (j ^ bit) if j & bit else j for j in lanes])
            high = order([SIMD_WIDTH + j if j & bit else j ^ bit for j in lanes])
            rows = [
                builder.shuffle_vector(rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in lanes
            ]
        for row, address in zip(rows, addresses, strict=True):
            builder.store(row, address, align=8)

    return types.void(array, types.intp), codegen


def to_tiles(rows: Tensor) -> np.ndarray:
    """(rows, slots) to (tiles, slots * SIMD_WIDTH), filled up with zeros."""
    n_tiles, n_slots = -(-len(rows) // SIMD_WIDTH), rows.shape[1]
    padded = np.zeros((n_tiles * SIMD_WIDTH, n_slots))
    padded[: len(rows)] = rows.numpy()
    tiles = padded.reshape(n_tiles, SIMD_WIDTH, n_slots).swapaxes(1, 2)
    return np.ascontiguousarray(tiles).reshape(n_tiles, n_slots * SIMD_WIDTH)


def from_tiles(tiles: np.ndarray, rows: Tensor) -> None:
    """Write tiles back to the rows that they were made from."""
    shape = len(tiles), rows.shape[1], SIMD_WIDTH
    rows.numpy()[:] = tiles.reshape(shape).swapaxes(1, 2).reshape(-1, shape[1])[: len(rows)]
