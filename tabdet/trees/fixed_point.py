"""How one tree's derivatives become integers: their scales, and the width of a histogram's cell."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.cuda import elementwise
from tabdet.cuda.program import Program, blocks_to_fill, text_of
from tabdet.exact.compiler import kernel
from tabdet.exact.elementary import power_of_two
from tabdet.exact.scatters import in_any_order
from tabdet.exact.sums import exponent_above
from tabdet.parallel import threads, workers
from tabdet.trees.growth_rules import NARROW, WIDE

_SUM_BITS = 51  # Such a sum converts to a float64 by bit operations.
_TINY = 1e-20
_N_EXPONENTS, _EXPONENT_BIAS = 256, 126  # A float32 is below 2 ** (its exponent field - 126).
_N_COPIES = 4  # of the counts, so that consecutive increments can overlap
_MOST_ROWS_FOR_PEAKS = 2**21
_ROWS_PER_THREAD = 2**18
_DIVERGED = "The loss has diverged: try a lower learning_rate."
_ON_CUDA = Program(text_of("trees/exponents.cu"))


class FixedPoint(NamedTuple):
    """The fields of `Growth` that have these names."""

    cell_words: int
    count_shift: int
    gradient_scale: float
    hessian_scale: float


def choose(derivatives: Tensor, n_rows: int, l2: float) -> FixedPoint:
    """For float32 `derivatives` (2, rows) on the CPU, of `n_rows` on all workers."""
    if n_rows < _MOST_ROWS_FOR_PEAKS and (cheap := _if_fine(n_rows, _peaks(derivatives), l2)):
        return cheap
    gradients, hessians = _on_host(_exponent_counts_by_numba(derivatives)).tolist()
    return from_exponents(n_rows, gradients, hessians, l2)


def choose_each(derivatives: Sequence[Tensor], n_rows: int, l2: float) -> Iterator[FixedPoint]:
    """`choose` for each member and output of `derivatives`, each (members, 2, outputs, rows), on
    any device and with one wait."""
    counts = _on_host(torch.cat([exponent_counts(own) for own in derivatives]))
    for both in counts.swapaxes(1, 2).reshape(-1, 2, _N_EXPONENTS):
        # Only a peak's exponent matters.
        fields = (int(own.nonzero()[0].max(initial=0)) for own in both)
        peaks = [power_of_two(field - _EXPONENT_BIAS - 1) for field in fields]
        cheap = n_rows < _MOST_ROWS_FOR_PEAKS and _if_fine(n_rows, peaks, l2)
        yield cheap or from_exponents(n_rows, both[0].tolist(), both[1].tolist(), l2)


def _if_fine(n_rows: int, peaks: list[float], l2: float) -> FixedPoint | None:
    """Rounding adds at most one unit to a row's Hessian, which is harmless while the total stays
    below the L2 penalty. For most tables the largest Hessian is enough to show that."""
    cheap = from_peaks(n_rows, *peaks)
    return cheap if n_rows <= l2 * cheap.hessian_scale else None


def from_peaks(n_rows: int, gradient_peak: float, hessian_peak: float) -> FixedPoint:
    """Narrow cells with room for every row to be as large as the largest."""
    count_bits = n_rows.bit_length()
    bits = _SUM_BITS - count_bits
    hessian_bits = min(bits, 63 - 2 * count_bits)
    return FixedPoint(
        NARROW,
        63 - count_bits,
        power_of_two(bits - exponent_above(max(gradient_peak, _TINY))),
        power_of_two(hessian_bits - exponent_above(max(hessian_peak, _TINY))),
    )


def from_exponents(n_rows: int, gradients: list[int], hessians: list[int], l2: float) -> FixedPoint:
    """Scales from the sums of magnitudes, which a few huge rows barely raise. Cells are wide if
    narrow ones would lose the Hessians of over 1% of the rows.

    The lists count the rows by the exponent field of their derivative.
    """
    shift = 63 - n_rows.bit_length()
    gradient_scale = power_of_two(_shift_to_fit(gradients, _SUM_BITS))
    narrow = _shift_to_fit(hessians, min(shift, _SUM_BITS))
    n_lost = sum(hessians[1 : max(1, _EXPONENT_BIAS + 1 - narrow)])  # Field 0 holds the zeros.
    if n_rows < 2 ** (shift - 1) and n_lost <= max(n_rows // 100, l2 * power_of_two(narrow)):
        return FixedPoint(NARROW, shift, gradient_scale, power_of_two(narrow))
    return FixedPoint(WIDE, 0, gradient_scale, power_of_two(_shift_to_fit(hessians, _SUM_BITS)))


def _shift_to_fit(counts: list[int], bits: int) -> int:
    """The power of two at which all magnitudes fill half of `bits`. Rounding may use the rest."""
    bound = sum(count << exponent for exponent, count in enumerate(counts) if count)
    return bits - 1 - max(bound.bit_length() - _EXPONENT_BIAS, exponent_above(_TINY))


def _peaks(derivatives: Tensor) -> list[float]:
    """The largest magnitudes of the gradients and of the Hessians, over all workers."""
    parts = derivatives.numpy().view(np.int32)

    def scan(start: int, stop: int) -> list[int]:
        return [_largest_magnitude(part[start:stop]) for part in parts]

    found = threads.over_ranges(scan, parts.shape[1], _ROWS_PER_THREAD)
    own = struct.unpack("2f", struct.pack("2i", *map(max, zip(*found, strict=True))))
    if not all(peak < np.inf for peak in own):
        raise FloatingPointError(_DIVERGED)
    return list(own) if workers.alone() else workers.largest(torch.tensor(own).float()).tolist()


def _exponent_counts_by_numba(derivatives: Tensor) -> Tensor:
    """(2, exponent fields), of this worker's rows."""
    parts = derivatives.numpy().view(np.uint32)

    def scan(start: int, stop: int) -> np.ndarray:
        own = np.zeros((2, _N_COPIES, _N_EXPONENTS), np.int64)
        for part, copies in zip(parts, own, strict=True):
            _count_exponents(part[start:stop], copies)
        return own.sum(1)

    return torch.from_numpy(np.sum(threads.over_ranges(scan, parts.shape[1], _ROWS_PER_THREAD), 0))


def exponent_counts(values: Tensor) -> Tensor:
    """(..., exponent fields), for contiguous float32 `values` (..., rows)."""
    counts = values.new_zeros(*values.shape[:-1], _N_EXPONENTS, dtype=torch.int64)
    if elementwise.runs_on(values.device):
        n_lines = values.shape[:-1].numel()
        blocks = blocks_to_fill(values.device, 8, n_lines), n_lines
        _ON_CUDA.launch("count_exponents", blocks, 256, values, n_lines, values.shape[-1], counts)
        return counts
    fields = ((values.view(torch.int32) >> 23) & 255).long()
    with in_any_order(counts):
        return counts.scatter_add_(-1, fields, counts.new_ones(()).expand_as(fields))


def _on_host(counts: Tensor) -> np.ndarray:
    """Added over all workers."""
    found = workers.total(counts).numpy(force=True)
    if found[..., -1].any():  # infinity or NaN
        raise FloatingPointError(_DIVERGED)
    return found


@kernel
def _largest_magnitude(bits: np.ndarray) -> int:
    """The bits of the largest magnitude among float32 values viewed as int32. NaN is largest."""
    peak = np.int32(0)
    for i in range(len(bits)):
        peak = max(peak, np.int32(bits[i] & 0x7FFFFFFF))
    return int(peak)


@kernel
def _count_exponents(bits: np.ndarray, copies: np.ndarray) -> None:
    whole = len(bits) - len(bits) % _N_COPIES
    for first in range(0, whole, _N_COPIES):
        for copy in range(_N_COPIES):
            copies[copy, np.uint8(bits[np.uint64(first + copy)] >> 23)] += 1
    for row in range(whole, len(bits)):
        copies[0, np.uint8(bits[row] >> 23)] += 1
