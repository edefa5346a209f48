"""`histograms.in_torch` as a Triton kernel. Integer atomics give one sum in any order."""

import torch
import triton
import triton.language as tl
from torch import Tensor

ROWS_PER_PROGRAM, COLUMNS_PER_PROGRAM = 128, 8
# Additions to one address wait for each other, so small histograms are kept in several copies.
_MOST_COPIES, _WORDS_IN_ALL_COPIES = 64, 2**20


def in_triton(bins: Tensor, cells: Tensor, slots: Tensor, n_slots: int, n_bins: int) -> Tensor:
    (n_rows, n_columns), width = bins.shape, cells.shape[1]
    n_words = n_slots * n_columns * n_bins * width
    n_copies = max(1, min(_MOST_COPIES, _WORDS_IN_ALL_COPIES // n_words))
    sums = cells.new_zeros(n_copies, n_slots, n_columns, n_bins, width)
    if n_rows:
        grid = triton.cdiv(n_rows, ROWS_PER_PROGRAM), triton.cdiv(n_columns, COLUMNS_PER_PROGRAM)
        tensors = bins.contiguous(), cells.contiguous(), slots.contiguous(), sums
        sizes = n_rows, n_columns, n_bins, n_slots, n_copies, ROWS_PER_PROGRAM, COLUMNS_PER_PROGRAM
        with torch.cuda.device_of(bins):
            add_rows[grid](*tensors, *sizes, width, enable_fp_fusion=False)
    return sums.sum(0)


@triton.jit(do_not_specialize=["n_rows", "n_columns", "n_bins", "n_slots", "n_copies"])
def add_rows(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    bins,
    cells,
    slots,
    sums,
    n_rows,
    n_columns,
    n_bins,
    n_slots,
    n_copies,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    slot = tl.load(slots + rows, mask=rows < n_rows, other=-1)
    counts = (slot >= 0)[:, None] & (columns < n_columns)[None, :]
    cell = tl.load(bins + rows[:, None] * n_columns + columns[None, :], mask=counts, other=0)
    histogram = tl.program_id(0) % n_copies * n_slots + slot
    index = (histogram[:, None] * n_columns + columns[None, :]) * n_bins + cell.to(tl.int64)
    for word in tl.static_range(WIDTH):
        term = tl.load(cells + rows * WIDTH + word, mask=slot >= 0, other=0)
        terms = tl.broadcast_to(term[:, None], (ROWS, COLUMNS))
        tl.atomic_add(sums + index * WIDTH + word, terms, mask=counts, sem="relaxed")
