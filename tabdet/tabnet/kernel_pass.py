"""`TorchPass` for the CPU. Threads share out the tiles of all members.

A thread takes a block of tiles through the whole program, so that its values stay in the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from threading import Lock
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary, finalize

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import kernel
from tabdet.exact.primitives import maximum
from tabdet.exact.simd import SIMD_WIDTH, splat
from tabdet.exact.sums import rounder, snap
from tabdet.exact.tiles import get, put
from tabdet.memory import aligned_zeros
from tabdet.parallel import threads
from tabdet.tabnet import linear_kernels as products
from tabdet.tabnet.linear_kernels import CHUNK, INPUTS_PER_CHUNK, PANEL, Scratch
from tabdet.tabnet.passes import Batch, Pass
from tabdet.tabnet.placement import Placement
from tabdet.tabnet.program import LINEAR, LOOKUP, Program
from tabdet.tabnet.tile_kernels import apply, propagate, table_row

Result = TypeVar("Result")

_SLOTS_PER_THREAD = 2**13
_MOST_TILES_PER_BLOCK = 8
_OPERANDS_PER_BLOCK = 2**14  # A layer's rounded inputs for a block should fit the second cache.

# Fresh memory costs a page fault for every 4 KB, which is more than the arithmetic on it. So a
# training pass hands its arrays on to the next one, for as long as the network lives.
_spare_arrays: WeakKeyDictionary[Program, list[np.ndarray]] = WeakKeyDictionary()


class _Member(NamedTuple):
    """What the kernels read for one member."""

    number: int
    weights: np.ndarray
    grids: np.ndarray  # (layers,): they round the weights
    constants: np.ndarray


def free_spare_arrays(program: Program) -> None:
    _spare_arrays.get(program, []).clear()


def training_bytes(program: Program, n_members: int, n_rows: int) -> int:
    """What a pass over a batch allocates, apart from its results and the weights' gradients."""
    place, n_tiles = Placement.of(program), -(-n_rows // SIMD_WIDTH)
    tapes = n_members * n_tiles * place.n_kept * SIMD_WIDTH
    gradients = _block_size(place, n_tiles) * place.n_gradients * SIMD_WIDTH
    n_threads = min(threads.available(), n_members * n_tiles)
    own = gradients + sum(_scratch_sizes(place, n_tiles))
    return 8 * (tapes + n_threads * own + (n_threads - 1) * program.n_weights)


def _block_size(place: Placement, n_tiles: int) -> int:
    fitting = _OPERANDS_PER_BLOCK // (place.longest_side * SIMD_WIDTH)
    return max(1, min(max(2, fitting), _MOST_TILES_PER_BLOCK, n_tiles))


def _scratch_sizes(place: Placement, n_tiles: int) -> tuple[int, int]:
    operands = _block_size(place, n_tiles) * place.most_operands * SIMD_WIDTH
    transposed = min(CHUNK, n_tiles * SIMD_WIDTH) * INPUTS_PER_CHUNK
    return max(operands, transposed), max(place.longest_side * SIMD_WIDTH, PANEL * CHUNK)


class KernelPass(Pass):
    def __init__(self, program: Program, batch: Batch) -> None:
        super().__init__(program, batch)
        self._place, self._slots = Placement.of(program), batch.slots.numpy()
        self._n_tiles = -(-batch.X.shape[1] // SIMD_WIDTH)
        self._block = _block_size(self._place, self._n_tiles)
        self._spare: list[np.ndarray] = []
        self._in_use: list[np.ndarray] = []
        self._lock, self._is_spent = Lock(), False

    def forward(self, weights: Sequence[Tensor], keeps_tape: bool) -> Tensor:
        program, constants = self.program, self.batch.constants.numpy()
        self._members = [
            _Member(
                m, own.detach().contiguous().numpy(), np.empty(len(program.layers)), constants[m]
            )
            for m, own in enumerate(weights)
        ]
        for member in self._members:
            products.find_grids(self._place.table, member.weights, member.grids)
        if keeps_tape:
            self._spare = _spare_arrays.pop(program, [])
            finalize(self, _spare_arrays.__setitem__, program, self._in_use)
            self._tiles = self._empty(len(weights), self._n_tiles, self._place.n_kept * SIMD_WIDTH)
        return torch.from_numpy(self._results(keeps_tape))

    def propagate(self, gradient: Tensor) -> Tensor:
        if self._is_spent:  # An earlier backward pass has written over the tape.
            self._results(keeps_tape=True)
        place, seeds, self._is_spent = self._place, gradient.numpy(), True
        slots, n_layers = place.gradients[self._slots], len(self.program.layers)

        def run(m: int, start: int, stop: int, scratch: Scratch) -> np.ndarray:
            peaks = np.zeros(n_layers * 2 * SIMD_WIDTH)
            gradients = self._empty(self._block, place.n_gradients * SIMD_WIDTH)
            buffers = self._tiles[m], gradients, scratch, peaks
            _propagate_kernel(place.table, self._members[m], slots, seeds, buffers, start, stop)
            self._spare.append(gradients)
            return peaks

        peaks = np.zeros((len(self._members), n_layers * 2 * SIMD_WIDTH))
        for member, part in self._over_tiles(run):
            np.maximum(peaks[member], part, out=peaks[member])
        return torch.from_numpy(peaks.reshape(-1, n_layers, 2, SIMD_WIDTH).max(3))

    def grids(self, peaks: Tensor, n_rows: int) -> Tensor:
        grids = np.empty(peaks.shape)
        _grids_kernel(peaks.numpy().ravel(), self.gradient_bits(n_rows), grids.ravel())
        return torch.from_numpy(grids)

    def weight_gradient(self, grids: Tensor) -> Tensor:
        grid_array, length = grids.numpy(), self.program.n_weights + SIMD_WIDTH
        result = (np.empty if self._n_tiles else np.zeros)((len(self._members), length))

        def run(m: int, start: int, stop: int, scratch: Scratch) -> np.ndarray | None:
            part, tiles = self._empty(length) if start else result[m], self._tiles[m, start:stop]
            part.fill(0.0)
            member = self._members[m]
            _weight_gradient_kernel(self._place.table, member, tiles, grid_array[m], part, scratch)
            return part if start else None

        for member, part in self._over_tiles(run):
            if part is not None:
                result[member] += part
        return torch.from_numpy(result[:, :-SIMD_WIDTH])

    def _results(self, keeps_tape: bool) -> np.ndarray:
        place, batch, self._is_spent = self._place, self.batch, False
        X, noise, slots = batch.X.numpy(), batch.noise.numpy(), place.values[self._slots]
        needs_entropy = batch.reads_entropy and self.program.entropy in self._slots
        table = place.table if needs_entropy else place.table_without_entropy
        results = np.empty((len(slots), len(self._members), X.shape[1]))

        def run(m: int, start: int, stop: int, scratch: Scratch) -> None:
            inputs = X[m % len(X)], place.columns, noise[m % len(noise)], batch.dropout
            shape = self._block, place.n_values * SIMD_WIDTH
            tiles = self._tiles[m, start:stop] if keeps_tape else self._empty(*shape)
            buffers = tiles, np.empty((self._block, SIMD_WIDTH), np.int64), scratch
            _forward_kernel(table, self._members[m], inputs, buffers, slots, results, start, stop)
            if not keeps_tape:
                self._spare.append(tiles)

        self._over_tiles(run)
        return results

    def _over_tiles(
        self, task: Callable[[int, int, int, Scratch], Result]
    ) -> list[tuple[int, Result]]:
        """Call `task(member, start, stop, scratch)` on ranges that cover every member's tiles."""
        n_tiles = self._n_tiles
        n_operands, n_panel = _scratch_sizes(self._place, n_tiles)
        n_live = self._place.longest_side

        def run(start: int, stop: int) -> list[tuple[int, Result]]:
            both = self._empty(n_operands + n_panel)
            live, sums = np.empty(n_live, np.int64), np.empty(PANEL * SIMD_WIDTH)
            scratch = Scratch(both[:n_operands], both[n_operands:], sums, live, self._place.entries)
            results = [
                (m, task(m, max(start - m * n_tiles, 0), min(stop - m * n_tiles, n_tiles), scratch))
                for m in range(start // n_tiles, -(-stop // n_tiles))
            ]
            self._spare.append(both)
            return results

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
            else:  # Zeros, so that the spare rows of a panel hold no denormals.
                array = aligned_zeros(shape, np.float64)
            if not any(array is each for each in self._in_use):
                self._in_use.append(array)
        return array


@kernel
def _forward_kernel(
    table: np.ndarray,
    member: _Member,
    inputs: tuple,
    buffers: tuple,
    slots: np.ndarray,
    results: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """`all_tiles` are those from start to stop, or else a block's, which are used again."""
    m, weights, grids, constants = member
    X, columns, noise, dropout = inputs
    all_tiles, tile_noise, scratch = buffers
    for first in range(start, stop, len(tile_noise)):
        at = (first - start) % len(all_tiles)
        tiles = all_tiles[at : at + min(len(tile_noise), stop - first)]
        for t in range(len(tiles)):
            for i in range(SIMD_WIDTH):
                # Pad with the last row, so that no maximum changes.
                row = min((first + t) * SIMD_WIDTH + i, len(X) - 1)
                tile, cells, tile_noise[t, i] = tiles[t], X[row], noise[row]
                for slot in range(len(columns)):
                    tile[np.uint64(slot * SIMD_WIDTH + i)] = cells[np.uint64(columns[slot])]
        for op in table:
            if op.kind == LINEAR:
                products.linear(op, tiles, weights, grids[op.layer], scratch)
            else:
                for t in range(len(tiles)):
                    apply(op, tiles[t], weights, constants, tile_noise[t], dropout, scratch.live)
        for t in range(len(tiles)):
            row = (first + t) * SIMD_WIDTH
            for result in range(len(slots)):
                for i in range(min(SIMD_WIDTH, len(X) - row)):
                    results[result, m, row + i] = tiles[t, slots[result] * SIMD_WIDTH + i] + 0.0


@kernel
def _propagate_kernel(
    table: np.ndarray,
    member: _Member,
    slots: np.ndarray,
    seeds: np.ndarray,
    buffers: tuple,
    start: int,
    stop: int,
) -> None:
    """`peaks` is a tile with two slots for each layer: for its inputs, and its output gradients."""
    m, weights, grids, constants = member
    all_tiles, block, scratch, peaks = buffers
    for first in range(start, stop, len(block)):
        tiles = all_tiles[first : min(first + len(block), stop)]
        gradients = block[: len(tiles)]
        for t in range(len(tiles)):
            own, row = gradients[t], (first + t) * SIMD_WIDTH
            for slot in range(len(own) // SIMD_WIDTH):
                put(own, slot, splat(0.0))
            for result in range(len(slots)):
                for i in range(min(SIMD_WIDTH, seeds.shape[2] - row)):
                    own[slots[result] * SIMD_WIDTH + i] = seeds[result, m, row + i]
        for index in range(len(table) - 1, -1, -1):
            op = table[index]
            if op.layer < 0:
                for t in range(len(tiles)):
                    propagate(op, tiles[t], gradients[t], constants, scratch.live)
                continue
            count, goes_on = op.groups * op.size, op.kind == LINEAR and op.d_source >= 0
            for t in range(len(tiles)):
                tile = tiles[t]
                if op.d_target >= 0:  # Or else a gate has put them there.
                    for i in range(count):
                        put(tile, op.deltas + i, get(gradients[t], op.d_target + i))
                if goes_on:
                    peak = products.round_rows(
                        op, tile, op.deltas, count, scratch.operands, t * count
                    )
                else:
                    peak = products.peak_of(tile, op.deltas, count)
                put(peaks, 2 * op.layer + 1, maximum(peak, get(peaks, 2 * op.layer + 1)))
                if op.kind == LINEAR:
                    put(peaks, 2 * op.layer, maximum(get(tile, op.saved), get(peaks, 2 * op.layer)))
            if goes_on:
                products.linear_backward(op, tiles, gradients, weights, grids[op.layer], scratch)


@kernel
def _grids_kernel(peaks: np.ndarray, bits: int, grids: np.ndarray) -> None:
    for i in range(len(peaks)):
        grids[i] = rounder(peaks[i], bits)


@kernel
def _weight_gradient_kernel(
    table: np.ndarray,
    member: _Member,
    all_tiles: np.ndarray,
    grids: np.ndarray,
    result: np.ndarray,
    scratch: Scratch,
) -> None:
    for op in table:
        if op.kind == LINEAR:
            for start in range(0, len(all_tiles), CHUNK // SIMD_WIDTH):
                tiles = all_tiles[start : start + CHUNK // SIMD_WIDTH]
                products.linear_gradient(op, tiles, grids[op.layer], result, scratch)
        elif op.kind == LOOKUP:
            for t in range(len(all_tiles)):
                for row in range(SIMD_WIDTH):
                    first = table_row(op, all_tiles[t], member.constants, row)
                    for i in range(op.size):
                        delta = all_tiles[t, (op.deltas + i) * SIMD_WIDTH + row]
                        result[first + i] += snap(delta, grids[op.layer, 1])
