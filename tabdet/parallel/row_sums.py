"""Exact sums and means over the rows of all workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from tabdet.cuda import elementwise
from tabdet.exact.compiler import use_kernels
from tabdet.exact.primitives import Values, absolute, from_bits, maximum, to_bits
from tabdet.exact.sums import from_units, in_units, peak_of, sum_bits, total_below, total_kernel
from tabdet.parallel import workers

_CELLS_IN_CACHE = 2**15


def total_over_rows(
    x: Tensor, weight: Tensor | None = None, term: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    """`sums.total` of `term(x)` along the first axis, over the rows of all workers.

    With a weight (rows,), x must be (rows, columns).
    """
    # Work in chunks: full-size temporaries would cost more in page faults than in arithmetic.
    step = max(1, _CELLS_IN_CACHE // max(1, x.shape[1:].numel()) if x.is_cpu else len(x))

    def chunks() -> Iterator[Tensor]:
        for first in range(0, max(1, len(x)), step):
            terms = term(x[first : first + step])
            yield terms if weight is None else terms * weight[first : first + step, None]

    peak = workers.largest(torch.cat([peak_of(chunk, 0) for chunk in chunks()]).amax(0))
    n_rows = workers.count(len(x))
    return workers.total(torch.cat([total_below(c, 0, peak, n_rows) for c in chunks()]).sum(0))


def scalar_total_over_rows(x: Tensor) -> float:
    """`total_over_rows` of a vector, for scores that are needed at every step."""
    if use_kernels(x.device) and workers.alone():
        return total_kernel(x.contiguous().numpy(), sum_bits(len(x)))
    return total_over_rows(x).item()


def totals_of_lines(x: Tensor, bits: Tensor) -> Tensor:
    """`total_over_rows` of each line of x (lines, rows), in few launches. Lines may be padded with
    zeros, so `bits` (lines, 1) has the `sum_bits` of each one's rows on all workers."""
    peak = workers.largest(peak_of(x, 1))
    units = elementwise.evaluate(in_units, x, peak, bits).sum(1, keepdim=True)
    return workers.total(elementwise.evaluate(from_units, units, peak, bits))[:, 0]


def mean_over_rows(
    x: Tensor, weight: Tensor | None = None, term: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    """(rows, columns) to (columns,). See `total_over_rows`."""
    count = workers.count(len(x)) if weight is None else scalar_total_over_rows(weight)
    return total_over_rows(x, weight, term) / x.new_tensor(count)


def typical_size(x: Tensor, weight: Tensor, floor: float) -> Tensor:
    """About the geometric mean of |x| (columns, rows), which outliers barely move, over the rows
    of positive weight, skipping NaN. A float's bits are nearly its logarithm, and add up exactly
    as integers."""
    step, sums = _CELLS_IN_CACHE if x.is_cpu else max(1, len(weight)), []
    for own, counts in zip(x.split(step, 1), (weight > 0).split(step), strict=True):
        counts = counts & (own == own)
        logarithms = elementwise.evaluate(_rough_log, own, floor, counts, dtype=torch.int64)
        sums.append(torch.stack([logarithms.sum(1), counts.sum(1)]))
    total = workers.total(torch.stack(sums).sum(0))
    return from_bits((total[0] // total[1].clamp(min=1)) << 44)


def _rough_log(x: Values, floor: float, counts: Values) -> Values:
    return (to_bits(maximum(absolute(x), floor)) >> 44) * counts
