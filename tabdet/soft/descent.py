"""The CUDA kernels for `reference`, which are in `descent.cu`."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.cuda import self_test
from tabdet.cuda.program import Program, blocks_to_fill, text_of
from tabdet.exact import devices
from tabdet.exact.primitives import Values
from tabdet.exact.sums import rounder, snap
from tabdet.soft import gates as formulas
from tabdet.soft import reference
from tabdet.soft.gates import Gates, Grids
from tabdet.soft.layout import Trees
from tabdet.trees.growth_rules import N_BINS

MOST_FRAME_BYTES = 2**26  # Very deep trees get fewer threads.
_N_THREADS, _BLOCKS_PER_PROCESSOR = 128, 8


class Descent(NamedTuple):
    """It has the functions of `reference`, for trees of at most this depth."""

    depth: int

    def add_scores(
        self, trees: Trees, gates: Gates, grid: Values, X: Tensor, scores: Tensor
    ) -> None:
        grids = _by_output(grid, scores)
        self._launch("add_scores", trees, gates, X, scores.shape[1], grids, scores)

    def add_gradients(
        self,
        trees: Trees,
        gates: Gates,
        grids: Grids,
        X: Tensor,
        upstream: Tensor,
        sums: Tensor,
        to_inputs: tuple[Tensor, Tensor, Tensor] | None,
    ) -> None:
        own = *(_by_output(grid, upstream) for grid in grids), upstream.contiguous(), sums
        self._launch(
            "add_gradients", trees, gates, X, upstream.shape[1], *own, *to_inputs or [0] * 3
        )

    def _launch(self, name: str, trees: Trees, gates: Gates, X: Tensor, *own: Tensor | int) -> None:
        if any(each.dtype != torch.float64 for each in (*gates, trees.missing, X)):
            raise TypeError("A SoftForest and its weights must stay float64.")
        block_bytes = _N_THREADS * max(1, self.depth) * program().records["Frame"].itemsize
        n_blocks = min(
            -(-len(trees.output) * len(X) // _N_THREADS),
            blocks_to_fill(X.device, _BLOCKS_PER_PROCESSOR),
            MOST_FRAME_BYTES // block_bytes,
        )
        frames = X.new_empty(max(1, n_blocks) * block_bytes, dtype=torch.uint8)
        tensors = [each.contiguous() for each in (*trees, *gates, X, frames)]
        program().launch(name, (n_blocks,), _N_THREADS, *tensors, len(trees.output), *X.shape, *own)


@cache
def program() -> Program:
    known = vars(formulas) | {"snap": snap}
    return Program(text_of("soft/descent.cu"), known, N_BINS=N_BINS, N_THREADS=_N_THREADS)


def _by_output(grid: Values, scores: Tensor) -> Tensor:
    return grid if isinstance(grid, Tensor) else scores.new_full(scores.shape[1:], grid)


@self_test.gate("soft forests")
def runs_on(device: torch.device) -> bool:
    """Whether to use these kernels on this device."""
    found, expected = _probe(Descent(2), device), _probe(reference, torch.device("cpu"))
    return torch.equal(found.cpu().view(torch.int64), expected.view(torch.int64))


def _probe(implementation: Any, device: torch.device) -> Tensor:
    """Both passes of many rows through a tree of two wide gates."""
    X, grid = devices.probe()[:, :4].contiguous().to(device), rounder(3.0, 40)
    nodes = [0, 5], [0], [1, 3, 2, 3, 4], [0, 1, 0, 1, 2], [0, 1]  # from `bounds` to `feature`
    trees = Trees(
        *(torch.tensor(each, device=device) for each in nodes),  # type: ignore[misc]
        missing=X.new_full((2,), 0.5),
        category_set=X.new_zeros(2, dtype=torch.int64),
        goes_right=X.new_zeros(1, N_BINS, dtype=torch.uint8),
    )
    gates = Gates(X[0, :2] * 0.1, X[1, :2].abs() + 0.5, X[2, :3])
    scores, sums = X.new_zeros(len(X), 1), X.new_zeros(5, 2)
    implementation.add_scores(trees, gates, rounder(1.0, 50), X, scores)
    implementation.add_gradients(trees, gates, Grids(grid, grid), X, X[:, 3:], sums, None)
    return torch.cat([scores.flatten(), sums.flatten()])
