"""Tiles: flat arrays in which each slot holds one number for each of SIMD_WIDTH rows."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from tabdet.exact.compiler import formula
from tabdet.exact.primitives import Values
from tabdet.exact.simd import SIMD_WIDTH, load, store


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
