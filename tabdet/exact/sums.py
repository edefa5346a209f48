"""Sums and matrix products whose result cannot depend on the order of their terms.

Terms are first rounded to a power-of-two grid, coarse enough that every partial sum fits in
float64's 53 bits. After that no addition rounds, so any library may do them in any order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import workers
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.elementary import ROUNDER, power_of_two
from tabdet.exact.primitives import MAGNITUDE_BITS, Values, clamp, from_bits, maximum, to_bits

_CELLS_IN_CACHE = 2**15


def headroom(n_terms: int) -> int:
    """Bits that a sum of this many terms can grow by."""
    return max(n_terms - 1, 0).bit_length()


def sum_bits(n_terms: int) -> int:
    return min(50, 53 - headroom(n_terms))


def product_bits(inner_length: int) -> int:
    """Bits that each operand of a matrix product keeps."""
    return (53 - headroom(inner_length)) // 2


@formula
def exponent_above(peak: Values) -> Values:
    """The least e with peak < 2**e, for a normal, non-negative peak."""
    return (to_bits(peak) >> 52) - 1022


@formula
def rounder(peak: Values, bits: Values) -> Values:
    """The constant with which `snap` keeps `bits` bits of values up to `peak`."""
    # Within these limits a product of two grids neither underflows nor overflows.
    return power_of_two(exponent_above(clamp(peak, 1e-120, 1e120)) - bits) * ROUNDER


@formula
def snap(x: Values, constant: Values) -> Values:
    """Round to the grid that `constant`, from `rounder`, stands for."""
    return (x + constant) - constant


def on_grid(x: Tensor, dim: int | tuple[int, ...], bits: int) -> Tensor:
    """Keep `bits` bits of the largest magnitude along `dim`, and nothing finer of the rest."""
    return snap(x, rounder(x.abs().amax(dim, keepdim=True), bits))


def total(x: Tensor, dim: int) -> Tensor:
    """The sum along `dim`. Each of n terms errs by at most 2**-sum_bits(n) of the largest."""
    return _total(x, dim, _peak(x, dim), x.shape[dim]).squeeze(dim)


def total_over_rows(
    x: Tensor, weight: Tensor | None = None, term: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    """`total` of `term(x)` along the first axis, over the rows of all workers.

    With a weight (rows,), x must be (rows, columns).
    """
    # Whole temporaries would cost more in page faults than in arithmetic.
    step = max(1, _CELLS_IN_CACHE // max(1, x.shape[1:].numel()) if x.is_cpu else len(x))

    def chunks() -> Iterator[Tensor]:
        for first in range(0, max(1, len(x)), step):
            terms = term(x[first : first + step])
            yield terms if weight is None else terms * weight[first : first + step, None]

    peak = workers.largest(torch.cat([_peak(chunk, 0) for chunk in chunks()]).amax(0))
    n_rows = workers.count(len(x))
    return workers.total(torch.cat([_total(c, 0, peak, n_rows) for c in chunks()]).sum(0))


def scalar_total_over_rows(x: Tensor) -> float:
    """`total_over_rows` of a vector, for scores that are needed at every step."""
    if use_kernels(x.device) and workers.alone():
        return _total_kernel(x.contiguous().numpy(), sum_bits(len(x)))
    return total_over_rows(x).item()


def mean_over_rows(
    x: Tensor, weight: Tensor | None = None, term: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    """(rows, columns) to (columns,). See `total_over_rows`."""
    count = workers.count(len(x)) if weight is None else scalar_total_over_rows(weight)
    return total_over_rows(x, weight, term) / x.new_tensor(count)


def typical_size(x: Tensor, weight: Tensor, floor: float) -> Tensor:
    """About the geometric mean of |x| (columns, rows), which outliers barely move, over the rows
    of positive weight. A float's bits are nearly its logarithm, and add up exactly as integers."""
    counts = weight > 0
    logarithms = (to_bits(maximum(x.abs(), floor)) >> 44) * counts
    n_rows = workers.total(counts.sum(0, keepdim=True))
    return from_bits((workers.total(logarithms.sum(1)) // n_rows) << 44)


def mean_in_order(terms: Sequence[Tensor]) -> Tensor:
    """For a few terms that have a fixed order, such as a model's members."""
    return sum(terms[1:], terms[0]) * (1 / len(terms))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, after rounding each row of a and each column of b to `product_bits`."""
    bits = product_bits(a.shape[-1])
    return on_grid(a, -1, bits) @ on_grid(b, -2, bits) + 0.0


def _peak(x: Tensor, dim: int) -> Tensor:
    return x.abs().amax(dim, keepdim=True) if x.shape[dim] else x.sum(dim, keepdim=True)


@formula
def _shift_to_integers(peak: Values, bits: Values) -> Values:
    # Scaling to integers, unlike `snap`, cannot overflow for the largest floats.
    return bits - exponent_above(clamp(peak, 1e-290, 1.7e308))


def _total(x: Tensor, dim: int, peak: Tensor, n_terms: int) -> Tensor:
    shift = _shift_to_integers(peak, sum_bits(n_terms))
    units = torch.round(x * power_of_two(shift)).sum(dim, keepdim=True)
    return units * power_of_two(0 - shift) + 0.0


@kernel
def _total_kernel(x: np.ndarray, bits: int) -> float:
    peak = 0
    for i in range(len(x)):
        peak = max(peak, to_bits(x[i]) & MAGNITUDE_BITS)
    shift = _shift_to_integers(from_bits(peak), bits)
    scale, units = power_of_two(shift), 0.0
    for i in range(len(x)):
        units += np.rint(x[i] * scale)
    return units * power_of_two(0 - shift) + 0.0
