"""How one tree's derivatives become integers: their scales, and the width of a histogram's cell."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import kernel, use_kernels
from tabdet.exact.elementary import power_of_two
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


class FixedPoint(NamedTuple):
    """The fields of `Growth` that have these names."""

    cell_words: int
    count_shift: int
    gradient_scale: float
    hessian_scale: float


def choose(derivatives: Tensor, n_rows: int, l2: float) -> FixedPoint:
    """For float32 `derivatives` (2, rows), of `n_rows` on all workers.

    Rounding adds at most one unit to a row's Hessian, which is harmless while the total stays below
    the L2 penalty. For most tables the largest Hessian is enough to show that.
    """
    if n_rows < _MOST_ROWS_FOR_PEAKS:
        cheap = from_peaks(n_rows, *_peaks(derivatives))
        if n_rows <= l2 * cheap.hessian_scale:
            return cheap
    gradients, hessians = _exponent_counts(derivatives)
    return from_exponents(n_rows, gradients, hessians, l2)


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
    if use_kernels(derivatives.device):
        parts = derivatives.numpy().view(np.int32)

        def scan(start: int, stop: int) -> list[int]:
            return [_largest_magnitude(part[start:stop]) for part in parts]

        found = threads.over_ranges(scan, parts.shape[1], _ROWS_PER_THREAD)
        own = struct.unpack("2f", struct.pack("2i", *map(max, zip(*found, strict=True))))
    else:
        own = tuple(derivatives.abs().amax(1).tolist()) if derivatives.numel() else (0.0, 0.0)
    if not all(peak < np.inf for peak in own):
        raise FloatingPointError(_DIVERGED)
    return list(own) if workers.alone() else workers.largest(torch.tensor(own).float()).tolist()


def _exponent_counts(derivatives: Tensor) -> list[list[int]]:
    """(2, exponent fields), over all workers."""
    if use_kernels(derivatives.device):
        parts = derivatives.numpy().view(np.uint32)

        def scan(start: int, stop: int) -> np.ndarray:
            own = np.zeros((2, _N_COPIES, _N_EXPONENTS), np.int64)
            for part, copies in zip(parts, own, strict=True):
                _count_exponents(part[start:stop], copies)
            return own.sum(1)

        found = threads.over_ranges(scan, parts.shape[1], _ROWS_PER_THREAD)
        counts = torch.from_numpy(np.sum(found, 0))
    else:
        fields = ((derivatives.view(torch.int32) >> 23) & 255).long()
        counts = fields.new_zeros(2, _N_EXPONENTS).scatter_add_(1, fields, torch.ones_like(fields))
    both = workers.total(counts).tolist()
    if any(own[-1] for own in both):  # infinity or NaN
        raise FloatingPointError(_DIVERGED)
    return both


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
