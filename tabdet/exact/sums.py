"""Sums and matrix products whose result cannot depend on the order of their terms.

Terms are first rounded to a power-of-two grid, coarse enough that every partial sum fits in
float64's 53 bits. After that no addition rounds, so any library may do them in any order.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tabdet.exact.compiler import formula, kernel
from tabdet.exact.elementary import ROUNDER, power_of_two
from tabdet.exact.primitives import MAGNITUDE_BITS, Values, clamp, from_bits, to_bits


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
    """Round x to a grid, by adding and subtracting a large `constant` from `rounder`."""
    return (x + constant) - constant


def on_grid(x: Tensor, dim: int | tuple[int, ...], bits: int) -> Tensor:
    """Round x to a grid on which its largest magnitude along `dim` has `bits` bits."""
    return snap(x, rounder(x.abs().amax(dim, keepdim=True), bits))


def total(x: Tensor, dim: int) -> Tensor:
    """The sum along `dim`. Each of n terms errs by at most 2**-sum_bits(n) of the largest."""
    return total_below(x, dim, peak_of(x, dim), x.shape[dim]).squeeze(dim)


def mean_in_order(terms: Sequence[Tensor]) -> Tensor:
    """A plain float mean, for a few terms in a fixed order, such as a model's members."""
    return sum(terms[1:], terms[0]) * (1 / len(terms))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, after rounding each row of a and each column of b to `product_bits`."""
    bits = product_bits(a.shape[-1])
    return on_grid(a, -1, bits) @ on_grid(b, -2, bits) + 0.0


def peak_of(x: Tensor, dim: int) -> Tensor:
    return x.abs().amax(dim, keepdim=True) if x.shape[dim] else x.sum(dim, keepdim=True)


@formula
def _shift_to_integers(peak: Values, bits: Values) -> Values:
    # Scaling to integers, unlike `snap`, cannot overflow for the largest floats.
    return bits - exponent_above(clamp(peak, 1e-290, 1.7e308))


def total_below(x: Tensor, dim: int, peak: Tensor, n_terms: int) -> Tensor:
    shift = _shift_to_integers(peak, sum_bits(n_terms))
    units = torch.round(x * power_of_two(shift)).sum(dim, keepdim=True)
    return units * power_of_two(0 - shift) + 0.0


def in_units(x: Values, peak: Values, bits: Values) -> Values:
    """The terms that `total_below` adds up, as a formula."""
    return snap(x * power_of_two(_shift_to_integers(peak, bits)), ROUNDER)


def from_units(units: Values, peak: Values, bits: Values) -> Values:
    return units * power_of_two(0 - _shift_to_integers(peak, bits)) + 0.0


@kernel
def total_kernel(x: np.ndarray, bits: int) -> float:
    peak = 0
    for i in range(len(x)):
        peak = max(peak, to_bits(x[i]) & MAGNITUDE_BITS)
    shift = _shift_to_integers(from_bits(peak), bits)
    scale, units = power_of_two(shift), 0.0
    for i in range(len(x)):
        units += np.rint(x[i] * scale)
    return units * power_of_two(0 - shift) + 0.0
