"""What a model needs from a loss."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import inf
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import threads
from tabdet.exact.compiler import kernel, use_kernels

ROWS_PER_THREAD = 2**15


class Objective(ABC):
    """`raw` is (outputs, rows) and `y` is (targets, rows), both float64 and contiguous."""

    # The largest change of a raw score that one Newton step may be trusted with.
    max_step: ClassVar[float] = inf

    @abstractmethod
    def start(self, y: Tensor, weight: Tensor) -> Tensor:
        """(outputs,): the best constant raw score."""

    @abstractmethod
    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """(rows,): each row's weighted loss."""

    @abstractmethod
    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        """Write the weighted gradient and diagonal Hessian to float32 `out` (2, outputs, rows)."""

    def response(self, raw: Tensor) -> Tensor:
        """Raw scores as predictions or, for classes, as probabilities (classes, rows)."""
        return raw


class Pointwise(Objective):
    """A loss that adds up over outputs, given by two formulas of (raw, y)."""

    loss: ClassVar[Callable[..., Any]]
    derivatives: ClassVar[Callable[..., Any]]
    _kernels: ClassVar[tuple[Callable[..., None], Callable[..., None]]]

    def __init_subclass__(cls) -> None:
        cls._kernels = _compile(cls)

    def losses(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        out = torch.zeros_like(weight)
        if use_kernels(raw.device):
            run_over_rows(self._kernels[0], raw, y, weight, out)
        else:
            for terms in type(self).loss(raw, y) * weight:
                out += terms
        return out

    def fill_derivatives(self, raw: Tensor, y: Tensor, weight: Tensor, out: Tensor) -> None:
        if use_kernels(raw.device):
            run_over_rows(self._kernels[1], raw, y, weight, out)
        else:
            gradient, hessian = type(self).derivatives(raw, y)
            out[0], out[1] = gradient * weight, hessian * weight


def run_over_rows(row_kernel: Callable[..., None], *tensors: Tensor) -> None:
    arrays = [tensor.numpy() for tensor in tensors]
    n_outputs, n_rows = tensors[0].shape
    grain = ROWS_PER_THREAD // n_outputs
    threads.over_ranges(lambda *span: row_kernel(*arrays, *span), n_rows, grain)


def _compile(objective: type[Pointwise]) -> tuple[Any, Any]:
    loss, derivatives = objective.loss, objective.derivatives

    def add_losses(
        raw: np.ndarray, y: np.ndarray, weight: np.ndarray, out: np.ndarray, start: int, stop: int
    ) -> None:
        for k in range(len(raw)):
            for row in range(np.uint64(start), np.uint64(stop)):
                out[row] += loss(raw[k, row], y[k, row]) * weight[row]

    def fill_derivatives(
        raw: np.ndarray, y: np.ndarray, weight: np.ndarray, out: np.ndarray, start: int, stop: int
    ) -> None:
        for k in range(len(raw)):
            for row in range(np.uint64(start), np.uint64(stop)):
                gradient, hessian = derivatives(raw[k, row], y[k, row])
                out[0, k, row] = gradient * weight[row]
                out[1, k, row] = hessian * weight[row]

    for function in (add_losses, fill_derivatives):  # Each loss needs cache files of its own.
        function.__module__ = objective.__module__
        function.__qualname__ = f"{objective.__name__}.{function.__name__}"
    return kernel(add_losses), kernel(fill_derivatives)
