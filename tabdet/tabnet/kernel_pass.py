"""`TorchPass` for the CPU. Threads share out the tiles of all members."""

from __future__ import annotations

from collections.abc import Callable
from threading import Lock
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary, finalize

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import kernel
from tabdet.exact.simd import SIMD_WIDTH, splat
from tabdet.exact.sums import snap
from tabdet.exact.tiles import get, put
from tabdet.parallel import threads
from tabdet.tabnet.linear_kernels import CHUNK, TILES_PER_CHUNK, linear_gradient, round_weights
from tabdet.tabnet.passes import Batch, Pass
from tabdet.tabnet.program import LINEAR, LOOKUP, Program
from tabdet.tabnet.tile_kernels import apply, propagate, table_row

Result = TypeVar("Result")

_SLOTS_PER_THREAD = 2**13

# Fresh memory costs a page fault for every 4 KB, which is more than the arithmetic on it. So a
# training pass hands its arrays on to the next one, for as long as the network lives.
_spare_arrays: WeakKeyDictionary[Program, list[np.ndarray]] = WeakKeyDictionary()


class _Member(NamedTuple):
    """What the kernels read for one member."""

    number: int
    table: np.ndarray  # `Program.table`
    slots: np.ndarray  # `Batch.slots`
    weights: np.ndarray
    constants: np.ndarray


class KernelPass(Pass):
    def __init__(self, program: Program, batch: Batch) -> None:
        super().__init__(program, batch)
        self._spare: list[np.ndarray] = []
        self._in_use: list[np.ndarray] = []
        self._lock = Lock()

    def forward(self, weights: Tensor, keeps_tape: bool) -> Tensor:
        program, batch = self.program, self.batch
        slots, constants = batch.slots.numpy(), batch.constants.numpy()
        self._members = [
            _Member(m, program.table, slots, own, constants[m])
            for m, own in enumerate(weights.numpy())
        ]
        n_members, n_rows = len(weights), batch.X.shape[1]
        self._n_tiles = -(-n_rows // SIMD_WIDTH)
        for member in self._members:
            round_weights(program.table, member.weights)
        length = program.n_slots * SIMD_WIDTH
        if keeps_tape:
            self._spare = _spare_arrays.pop(program, [])
            finalize(self, _spare_arrays.__setitem__, program, self._in_use)
            self._tiles = self._empty(n_members, self._n_tiles, length)
        X, noise, columns = batch.X.numpy(), batch.noise.numpy(), np.array(program.columns)
        results = np.empty((len(slots), n_members, n_rows))

        def run(m: int, start: int, stop: int) -> None:
            inputs = X[m % len(X)], columns, noise[m % len(noise)], batch.dropout
            tiles = self._tiles[m] if keeps_tape else self._empty(1, length)
            buffers = tiles, np.empty(SIMD_WIDTH, np.int64), self._empty(length)
            _forward_kernel(self._members[m], inputs, buffers, results, start, stop)

        self._over_tiles(run)
        return torch.from_numpy(results)

    def propagate(self, gradient: Tensor) -> Tensor:
        program, seeds, length = self.program, gradient.numpy(), self._tiles.shape[2]
        self._gradient_tiles = self._empty(*self._tiles.shape)

        def run(m: int, start: int, stop: int) -> np.ndarray:
            peaks, first_needed = np.zeros((len(program.layers), 2)), program.first_gradient_slot
            scratch = self._empty(length), self._empty(length)
            buffers = self._tiles[m], self._gradient_tiles[m], *scratch
            _propagate_kernel(self._members[m], first_needed, seeds, buffers, peaks, start, stop)
            return peaks

        peaks = np.zeros((len(self._members), len(program.layers), 2))
        for member, part in self._over_tiles(run):
            np.maximum(peaks[member], part, out=peaks[member])
        return torch.from_numpy(peaks)

    def weight_gradient(self, grids: Tensor) -> Tensor:
        program, grid_array = self.program, grids.numpy()
        widest = max(op.size for op in program.weighted_ops)

        def run(m: int, start: int, stop: int) -> np.ndarray:
            part = self._empty(program.n_weights + SIMD_WIDTH)
            part.fill(0.0)
            scratch = self._empty(CHUNK * (SIMD_WIDTH + widest))
            buffers = self._tiles[m, start:stop], self._gradient_tiles[m, start:stop], scratch
            _weight_gradient_kernel(self._members[m], buffers, grid_array[m], part)
            return part[:-SIMD_WIDTH]

        result = np.zeros((len(self._members), program.n_weights))
        for member, part in self._over_tiles(run):
            result[member] += part
        return torch.from_numpy(result)

    def _over_tiles(self, task: Callable[[int, int, int], Result]) -> list[tuple[int, Result]]:
        """Call `task(member, start, stop)` on ranges that cover every member's tiles."""
        n_tiles = self._n_tiles

        def run(start: int, stop: int) -> list[tuple[int, Result]]:
            return [
                (m, task(m, max(start - m * n_tiles, 0), min(stop - m * n_tiles, n_tiles)))
                for m in range(start // n_tiles, -(-stop // n_tiles))
            ]

        if not n_tiles:
            return []
        grain = _SLOTS_PER_THREAD // self.program.n_slots
        shares = threads.over_ranges(run, len(self._members) * n_tiles, grain)
        return [result for share in shares for result in share]

    def _empty(self, *shape: int) -> np.ndarray:
        with self._lock:
            shapes = [array.shape for array in self._spare]
            if shape in shapes:
                array = self._spare.pop(shapes.index(shape))
            else:  # Through torch, which aligns to a cache line.
                array = torch.empty(shape, dtype=torch.float64, device="cpu").numpy()
            self._in_use.append(array)
        return array


@kernel
def _forward_kernel(
    member: _Member, inputs: tuple, buffers: tuple, results: np.ndarray, start: int, stop: int
) -> None:
    m, table, slots, weights, constants = member
    X, columns, noise, dropout = inputs
    tiles, tile_noise, scratch = buffers
    for t in range(start, stop):
        tile = tiles[t % len(tiles)]
        for i in range(SIMD_WIDTH):
            row = min(t * SIMD_WIDTH + i, len(X) - 1)  # Pad with the last row: no maximum changes.
            tile_noise[i] = noise[row]
            for slot in range(len(columns)):
                tile[slot * SIMD_WIDTH + i] = X[row, columns[slot]]
        for op in table:
            apply(op, tile, weights, constants, tile_noise, dropout, scratch)
        for result in range(len(slots)):
            for i in range(min(SIMD_WIDTH, len(X) - t * SIMD_WIDTH)):
                value = tile[slots[result] * SIMD_WIDTH + i]
                results[result, m, t * SIMD_WIDTH + i] = value + 0.0


@kernel
def _propagate_kernel(
    member: _Member,
    first_needed: int,
    seeds: np.ndarray,
    buffers: tuple,
    peaks: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`gradients` stays in the cache. Only the layers' outputs are copied to `gradient_tiles`."""
    m, table, slots, weights, constants = member
    tiles, gradient_tiles, gradients, scratch = buffers
    for t in range(start, stop):
        tile = tiles[t]
        for slot in range(first_needed, len(tile) // SIMD_WIDTH):
            put(gradients, slot, splat(0.0))
        for result in range(len(slots)):
            for i in range(min(SIMD_WIDTH, seeds.shape[2] - t * SIMD_WIDTH)):
                gradients[slots[result] * SIMD_WIDTH + i] = seeds[result, m, t * SIMD_WIDTH + i]
        for index in range(len(table) - 1, -1, -1):
            op = table[index]
            propagate(op, tile, gradients, weights, constants, first_needed, scratch)
            if op.layer >= 0:
                for slot in range(op.target, op.target + op.groups * op.size):
                    put(gradient_tiles[t], slot, get(gradients, slot))
                for i in range(op.saved * SIMD_WIDTH, (op.saved + 1) * SIMD_WIDTH):
                    if op.kind == LINEAR:
                        peaks[op.layer, 0] = max(peaks[op.layer, 0], tile[i])
                    peaks[op.layer, 1] = max(peaks[op.layer, 1], gradients[i])


@kernel
def _weight_gradient_kernel(
    member: _Member, buffers: tuple, grids: np.ndarray, result: np.ndarray
) -> None:
    table, constants = member.table, member.constants
    tiles, gradient_tiles, scratch = buffers
    for start in range(0, len(tiles), TILES_PER_CHUNK):
        stop = min(start + TILES_PER_CHUNK, len(tiles))
        for op in table:
            if op.kind == LINEAR:
                chunk, gradients = tiles[start:stop], gradient_tiles[start:stop]
                linear_gradient(op, chunk, gradients, grids[op.layer], result, scratch)
            elif op.kind == LOOKUP:
                for t in range(start, stop):
                    for row in range(SIMD_WIDTH):
                        first = table_row(op, tiles[t], constants, row)
                        for i in range(op.size):
                            delta = gradient_tiles[t, (op.target + i) * SIMD_WIDTH + row]
                            result[first + i] += snap(delta, grids[op.layer, 1])
