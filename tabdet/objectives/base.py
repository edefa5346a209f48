"""What a model needs from a loss."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from math import inf
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tabdet.cuda import elementwise
from tabdet.exact.compiler import formula, kernel, use_kernels
from tabdet.exact.primitives import Values, from_bits, to_bits, where
from tabdet.parallel import threads
from tabdet.parallel.row_sums import total_over_rows

ROWS_PER_THREAD = 2**15
_MOST_DOUBLINGS, _BISECTIONS = 100, 48
Arrays = tuple[np.ndarray, ...]
Derivatives = tuple[Values, Values]  # the gradient and the Hessian


class Objective(ABC):
    """`raw` is (outputs, rows) and `y` is (targets, rows), both float64 and contiguous."""

    # The largest change of a raw score that one Newton step may be trusted with.
    max_step: float = inf
    is_row_by_row = False  # whether a row's loss needs only its own raw scores, target and weight
    compares_rows = False  # whether rows that a member holds out must be given the weight 0
    shape = 0.0  # a constant of the loss, such as a quantile's level
    # How a tree's leaves get their values:
    # "newton": one Newton step;
    # "quantile": the quantile of their residuals at the level `shape`;
    # "reweighted": a Newton step with Hessians that fade with distance, and a penalty to match;
    # "backtracking": a Newton step, shortened until it lowers the leaf's loss.
    leaf_rule: str = "newton"

    def start(self, y: Tensor, weight: Tensor, offset: Tensor | None = None) -> Tensor:
        """(outputs,): the best constant raw score, found where the total gradient changes sign."""

        def is_too_high(constant: Tensor) -> Tensor:
            raw = constant[:, None] + (torch.zeros_like(y) if offset is None else offset)
            return ~(total_over_rows(self.slopes(raw, y, weight).T) < 0)

        low, high = -y.new_ones(len(y)), y.new_ones(len(y))
        for _ in range(_MOST_DOUBLINGS):
            below, above = is_too_high(low), ~is_too_high(high)
            if not (below | above).any():
                break
            new_low = torch.where(below, low + low, torch.where(above, high, low))
            high = torch.where(below, low, torch.where(above, high + high, high))
            low = new_low
        for _ in range(_BISECTIONS):
            middle = _halfway(low, high)
            too_high = is_too_high(middle)
            low, high = torch.where(too_high, low, middle), torch.where(too_high, middle, high)
        return high

    def slopes(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """The gradient of the sum of `losses`, as float64."""
        derivatives = raw.new_empty((2, *raw.shape), dtype=torch.float32)
        self.fill_derivatives(raw, y, weight, derivatives)
        return derivatives[0].double().clamp(-1e38, 1e38)

    @property
    def typical_loss(self) -> float:
        """The approximate loss of an error of 1 in the raw score."""
        return 1.0

    def on(self, rows: Tensor) -> Objective:
        """The objective for a subset of rows. Only objectives with per-row data override this."""
        return self

    @abstractmethod
    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """(rows,): each row's weighted loss."""

    def losses_by_task(self, raw: Tensor, y: Tensor, weight: Tensor) -> list[Tensor]:
        """For several columns of classes, the terms of `losses`."""
        return [self.losses(*own, weight) for own in zip(raw.split(1), y.split(1), strict=True)]

    @abstractmethod
    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        """Write the weighted gradient and diagonal Hessian to float32 `out` (2, outputs, rows)."""

    def fill_for_members(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        """`fill_derivatives` where `raw` and `out` have a first axis for members."""
        for own_raw, own in zip(raw, out, strict=True):
            self.fill_derivatives(own_raw, y, weight, own)


class Pointwise(Objective):
    """A loss that adds up over outputs, given by two static methods of (raw, y, shape, size).

    Each is compiled as a `formula`. `size` may differ by output and by round. A y of NaN is a
    gap, whose loss and derivatives are 0.
    """

    loss: Callable[..., Values]
    derivatives: Callable[..., Derivatives]
    is_row_by_row = True
    _kernels: ClassVar[tuple[Callable[..., None], Callable[..., None]]]

    def __init_subclass__(cls) -> None:
        cls._kernels = _compile(cls)

    @classmethod
    def _weighted_loss(cls, weight: Values, raw: Values, y: Values, *terms: Values) -> Values:
        return where_known(y, cls.loss(raw, y, *terms) * weight)

    @classmethod
    def _weighted_derivatives(
        cls, weight: Values, raw: Values, y: Values, *terms: Values
    ) -> Derivatives:
        gradient, hessian = cls.derivatives(raw, y, *terms)
        return where_known(y, gradient * weight), where_known(y, hessian * weight)

    def sizes(self, raw: Tensor, y: Tensor, weight: Tensor | None) -> Tensor:
        """(outputs,), or (members, outputs). `weight` is None when only the loss is wanted."""
        return _zeros(len(y), raw.device)

    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        out, sizes = torch.zeros_like(weight), self.sizes(raw, y, None)
        if use_kernels(raw.device):
            run_over_rows(partial(self._kernels[0], self.shape), raw, y, weight, sizes, out)
        else:
            inputs = weight, raw, y, self.shape, sizes[:, None]
            for terms in elementwise.evaluate(self._weighted_loss, *inputs):
                out += terms
        return out

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        if use_kernels(raw.device):
            sizes = self.sizes(raw, y, weight)
            run_over_rows(partial(self._kernels[1], self.shape), raw, y, weight, sizes, out)
        else:
            self.fill_for_members(raw[None], y, weight, out[None])

    def fill_for_members(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        inputs = weight, raw, y, self.shape, self.sizes(raw, y, weight)[..., None]
        elementwise.fill(self._weighted_derivatives, out.unbind(1), *inputs)


@formula
def where_known(y: Values, value: Values) -> Values:
    return where(y == y, value, 0.0)


@cache
def _zeros(length: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.zeros(length, dtype=torch.float64, device=device)


def _halfway(low: Tensor, high: Tensor) -> Tensor:
    """The midpoint in float bit patterns, so that bisection is as precise near 0 as elsewhere."""
    ends = [torch.where(end < 0, -to_bits(end.abs()), to_bits(end.abs())) for end in (low, high)]
    middle = (ends[0] >> 1) + (ends[1] >> 1)
    return torch.where(middle < 0, -from_bits(middle.abs()), from_bits(middle.abs()))


def run_over_rows(row_kernel: Callable[..., None], *tensors: Tensor) -> None:
    """Call `row_kernel(arrays, start, stop)` on threads. The first tensor is (outputs, rows)."""
    arrays = tuple(tensor.numpy() for tensor in tensors)
    n_outputs, n_rows = arrays[0].shape
    threads.over_ranges(partial(row_kernel, arrays), n_rows, ROWS_PER_THREAD // n_outputs)


def _compile(objective: type[Pointwise]) -> tuple[Any, Any]:
    loss, derivatives = formula(objective.loss), formula(objective.derivatives)

    def add_losses(shape: float, arrays: Arrays, start: int, stop: int) -> None:
        raw, y, weight, sizes, out = arrays
        for k in range(len(raw)):
            size = sizes[k]
            for row in range(np.uint64(start), np.uint64(stop)):
                own = y[k, row]
                out[row] += where_known(own, loss(raw[k, row], own, shape, size) * weight[row])

    def fill_derivatives(shape: float, arrays: Arrays, start: int, stop: int) -> None:
        raw, y, weight, sizes, out = arrays
        for k in range(len(raw)):
            size = sizes[k]
            for row in range(np.uint64(start), np.uint64(stop)):
                own = y[k, row]
                gradient, hessian = derivatives(raw[k, row], own, shape, size)
                out[0, k, row] = where_known(own, gradient * weight[row])
                out[1, k, row] = where_known(own, hessian * weight[row])

    for function in (add_losses, fill_derivatives):  # Each loss needs cache files of its own.
        function.__module__ = objective.__module__
        function.__qualname__ = f"{objective.__name__}.{function.__name__}"
    return kernel(add_losses), kernel(fill_derivatives)
