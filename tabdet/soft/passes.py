"""The forward and backward passes of a soft forest, as autograd functions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from tabdet.exact.compiler import use_kernels
from tabdet.exact.primitives import Values
from tabdet.exact.scatters import in_any_order
from tabdet.exact.sums import rounder, sum_bits
from tabdet.learning.first_order import first_order
from tabdet.parallel import threads, workers
from tabdet.parallel.process_group import ProcessGroup, share_of
from tabdet.soft import descent, kernels, reference
from tabdet.soft.gates import NARROWEST, Gates, Grids
from tabdet.soft.joined import Joined
from tabdet.soft.layout import Layout, Trees, score_bits
from tabdet.trees.features import Features

_MOST_VISITS = 2**24  # (row, node) pairs per chunk of the plain-torch reference
_STEEPEST = 3.0  # bounds |d tree output / d position|, as a multiple of the largest leaf


def score_grid(trees: Trees, largest_leaf: float) -> float:
    return rounder(largest_leaf, score_bits(trees))


def _implementation_for(layout: Layout, X: Tensor) -> tuple[Any, int]:
    """The kernels or the reference, and how many rows they take at once."""
    if use_kernels(X.device):
        return kernels, 2**14
    if descent.runs_on(X.device):
        return descent.Descent(layout.depth), max(1, len(X))
    return reference, max(1, _MOST_VISITS // len(layout.trees.left))


class MemberPass:
    """One member's pass. Workers split the rows between them, and all get the full result."""

    def __init__(
        self, layout: Layout, weights: Tensor, X: Tensor, group: ProcessGroup | None
    ) -> None:
        self._layout, self._weights, self._group = layout, weights.detach(), group
        self._X, self._gates = X.detach(), Gates.of(layout, self._weights)
        self._peak = self._largest_leaf()
        self._implementation, step = _implementation_for(layout, X)
        own = share_of(len(X), group.rank, group.size) if group else slice(0, len(X))
        self._chunks = [slice(i, min(i + step, own.stop)) for i in range(own.start, own.stop, step)]

    def scores(self, n_outputs: int) -> Tensor:
        """(rows, outputs)."""
        trees, scores = self._layout.trees, self._X.new_zeros(len(self._X), n_outputs)
        grid = self._score_grid()
        for rows in self._chunks:
            self._implementation.add_scores(trees, self._gates, grid, self._X[rows], scores[rows])
        return self._all_reduce(scores)

    def gradients(self, upstream: Tensor, reaches_inputs: bool) -> tuple[Tensor, Tensor | None]:
        """The gradients of the flat weights and of the features, given that of the scores."""
        trees, X, n_rows = self._layout.trees, self._X, len(self._X)
        peak, bits = self._largest_of(upstream) if n_rows else 0.0, sum_bits(n_rows)
        grids = Grids(rounder(peak * self._peak * _STEEPEST, bits), rounder(peak, bits))
        sums, gradient = X.new_zeros(len(trees.left), 2), None
        if reaches_inputs:  # Each row has a grid of its own, so other rows do not change it.
            peaks = upstream.abs().amax(1)
            row_grids = rounder(peaks * (self._peak * _STEEPEST), sum_bits(len(trees.left)))
            gradient, (factors, units) = X.new_zeros(X.shape), self._steepness_by_feature()
        for rows in self._chunks:
            to_inputs = None if gradient is None else (factors, row_grids[rows], gradient[rows])
            self._implementation.add_gradients(
                trees, self._gates, grids, X[rows], upstream[rows], sums, to_inputs
            )
        of_weights = self._weight_gradient(self._all_reduce(sums))
        return of_weights, None if gradient is None else gradient * units

    def _largest_leaf(self) -> Values:
        return self._largest_of(self._gates.value)

    def _largest_of(self, x: Tensor) -> Values:
        return x.abs().amax().item()

    def _score_grid(self) -> Values:
        return score_grid(self._layout.trees, self._peak)

    def _weight_gradient(self, sums: Tensor) -> Tensor:
        widths = self._weights.split(self._layout.sizes)[1]
        per_width = torch.where(widths.abs() < NARROWEST, 0.0, -widths.reciprocal())
        splits, leaves = sums[self._layout.order].tensor_split([len(widths)])
        return torch.cat([-splits[:, 0] * per_width.abs(), splits[:, 1] * per_width, leaves[:, 0]])

    def _steepness_by_feature(self) -> tuple[Tensor, Tensor]:
        """Each gate's steepness as a share of the largest on its feature, and those largest."""
        feature, steepness = self._layout.trees.feature, self._gates.steepness
        steepness = torch.where(steepness < torch.inf, steepness, 0.0)
        units = steepness.new_full(self._X.shape[1:], 1e-300)
        with in_any_order(units):
            units.scatter_reduce_(0, feature, steepness, "amax")
        return steepness / units[feature], units

    def _all_reduce(self, own: Tensor) -> Tensor:
        return self._group.reduce(own) if self._group else own


class JointPass(MemberPass):
    """A training pass of several members, which reads nothing back from the device.

    `weights` are theirs in turn, and X is (members, rows, features). The scores have each member's
    outputs in turn, and the grids an entry for each of those.
    """

    def __init__(
        self, members: Joined, weights: Tensor, X: Tensor, group: ProcessGroup | None
    ) -> None:
        self._members, side_by_side = members, X.transpose(0, 1).flatten(1)
        super().__init__(members.layout, weights.detach()[members.places], side_by_side, group)

    def _largest_leaf(self) -> Tensor:
        return self._largest(self._gates.value[self._members.leaves])

    def _largest_of(self, x: Tensor) -> Tensor:
        return self._largest(x.T.reshape(len(self._members.leaves), -1))

    def _largest(self, by_member: Tensor) -> Tensor:
        return by_member.abs().amax(1)[self._members.owners]

    def _score_grid(self) -> Tensor:
        return rounder(self._peak, self._members.score_bits)

    def _weight_gradient(self, sums: Tensor) -> Tensor:
        return super()._weight_gradient(sums)[self._members.sources]


class Run(torch.autograd.Function):
    """Scores (members, outputs, rows). X is the features if all members share them, or None."""

    @staticmethod
    def forward(
        ctx: Any, passes: Sequence[MemberPass], n_outputs: int, X: Tensor | None, *weights: Tensor
    ) -> Tensor:
        ctx.passes = passes
        return torch.stack(_for_each(lambda each: each.scores(n_outputs).T, passes))

    @staticmethod
    @first_order
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        own, reaches_inputs = dict(zip(ctx.passes, upstream, strict=True)), ctx.needs_input_grad[2]
        results = _for_each(lambda each: each.gradients(own[each].T, reaches_inputs), ctx.passes)
        of_weights, of_inputs = zip(*results, strict=True)
        return None, None, reduce(torch.add, of_inputs) if reaches_inputs else None, *of_weights


def _for_each(task: Any, passes: Sequence[MemberPass]) -> list[Any]:
    with workers.joined(passes[0]._group):  # All ranks must run the members in the same order.
        return threads.each(task, passes, passes[0]._X.device)


class Derive(torch.autograd.Function):
    """Encoded rows to all features. Autograd would add up the pairs' gradients in any order."""

    @staticmethod
    def forward(ctx: Any, features: Features, X: Tensor) -> Tensor:
        ctx.features = features
        ctx.save_for_backward(X)
        return features.all_of(X)

    @staticmethod
    @first_order
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, ctx.features.gradient(*ctx.saved_tensors, upstream)
