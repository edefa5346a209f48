"""Tiles: flat arrays in which each slot holds one number for each of LANES rows."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from tabdet.exact.compiler import formula
from tabdet.exact.lanes import LANES, load, store
from tabdet.exact.primitives import Values


@formula
def add_to(array: np.ndarray, index: int, lanes: Values) -> None:
    store(array, index, load(array, index) + lanes)


@formula
def get(tile: np.ndarray, slot: Values) -> Values:
    return load(tile, slot * LANES)


@formula
def put(tile: np.ndarray, slot: Values, lanes: Values) -> None:
    store(tile, slot * LANES, lanes)


@formula
def add(tile: np.ndarray, slot: Values, lanes: Values) -> None:
    add_to(tile, slot * LANES, lanes)


def to_tiles(rows: Tensor) -> np.ndarray:
    """(rows, slots) to (tiles, slots * LANES), filled up with zeros."""
    n_tiles, n_slots = -(-len(rows) // LANES), rows.shape[1]
    padded = np.zeros((n_tiles * LANES, n_slots))
    padded[: len(rows)] = rows.numpy()
    tiles = padded.reshape(n_tiles, LANES, n_slots).swapaxes(1, 2)
    return np.ascontiguousarray(tiles).reshape(n_tiles, n_slots * LANES)


def from_tiles(tiles: np.ndarray, rows: Tensor) -> None:
    """Write tiles back to the rows that they were made from."""
    shape = len(tiles), rows.shape[1], LANES
    rows.numpy()[:] = tiles.reshape(shape).swapaxes(1, 2).reshape(-1, shape[1])[: len(rows)]
