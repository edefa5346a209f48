"""Differentiable tensor functions that give the same bits on every device.

Each returns float64. Their derivatives are built from the same functions, to any order.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan
from typing import Any

import torch
from torch import Tensor

from tabdet.exact import elementary, sums

_UPSCALE = float(2**200)  # Moves denormal and huge numbers into the formulas' range.
_LOG_UPSCALE = elementary.log(_UPSCALE)
_ROOT_UPSCALE = float(2**100)
_Slope = Callable[[Tensor, Tensor], Tensor]  # dy/dx, from x and y


class _Pointwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, function: Callable[[Tensor], Tensor], slope: _Slope) -> Tensor:
        y = function(x)
        ctx.save_for_backward(x, y)
        ctx.slope = slope
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.slope(*ctx.saved_tensors), None, None


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int) -> Tensor:
        ctx.dim, ctx.length = dim, x.shape[dim]
        return sums.total(x, dim)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _Repeat.apply(gradient, ctx.dim, ctx.length), None


class _Repeat(torch.autograd.Function):
    """`expand`, whose stock derivative would be an ordinary float sum."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, length: int) -> Tensor:
        ctx.dim = dim
        return x.unsqueeze(dim).expand(*x.shape[:dim], length, *x.shape[dim:]).clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Sum.apply(gradient, ctx.dim), None, None


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return sums.matmul(a, b)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        a, b = ctx.saved_tensors
        return matmul(gradient, b.T), matmul(a.T, gradient)


def exp(x: Tensor) -> Tensor:
    """Compute the exponential of each entry.

    Parameters
    ----------
    x : Tensor
        Of any shape.

    Returns
    -------
    Tensor of float64
        Within 1 ulp for x in [-708, 709]. It is 0 below that range, and inf above it.

    Examples
    --------
    >>> import torch
    >>> from tabdet import exact
    >>> x = torch.tensor([0.0, 1.0], requires_grad=True)
    >>> exact.sum(exact.exp(x)).backward()
    >>> x.grad
    tensor([1.0000, 2.7183])
    """

    def function(x: Tensor) -> Tensor:
        return torch.where(x < -708, 0.0, torch.where(x > 709, inf, elementary.exp(x)))

    return _Pointwise.apply(x.double(), function, lambda x, y: y)


def log(x: Tensor) -> Tensor:
    """Compute the natural logarithm of each entry.

    Parameters
    ----------
    x : Tensor
        Of any shape.

    Returns
    -------
    Tensor of float64
        Within 2 ulp. It is -inf at 0, and NaN below.
    """

    def function(x: Tensor) -> Tensor:
        denormal = x < elementary.SMALLEST_NORMAL
        y = elementary.log(torch.where(denormal, x * _UPSCALE, x))
        return _with_limits(x, torch.where(denormal, y - _LOG_UPSCALE, y), at_zero=-inf)

    return _Pointwise.apply(x.double(), function, lambda x, y: x.reciprocal())


def sqrt(x: Tensor) -> Tensor:
    """Compute the square root of each entry.

    Parameters
    ----------
    x : Tensor
        Of any shape.

    Returns
    -------
    Tensor of float64
        Within 1 ulp. It is NaN below 0.
    """

    def function(x: Tensor) -> Tensor:
        small = elementary.sqrt(x * _UPSCALE) * (1 / _ROOT_UPSCALE)
        large = elementary.sqrt(x * (1 / _UPSCALE)) * _ROOT_UPSCALE
        return _with_limits(x, torch.where(x < 1, small, large), at_zero=0.0)

    return _Pointwise.apply(x.double(), function, lambda x, y: (y + y).reciprocal())


def sigmoid(x: Tensor) -> Tensor:
    """Compute the logistic function of each entry.

    Parameters
    ----------
    x : Tensor
        Of any shape.

    Returns
    -------
    Tensor of float64
        Within 3 ulp for x in [-700, 700], and constant beyond.
    """
    return _Pointwise.apply(x.double(), elementary.sigmoid, lambda x, y: y * (1.0 - y))


def sum(x: Tensor, dim: int | None = None) -> Tensor:
    """Add up entries, with a result that does not depend on their order.

    Parameters
    ----------
    x : Tensor
        Of any shape.
    dim : int, default=None
        The dimension to add along. None adds all entries.

    Returns
    -------
    Tensor of float64
        The sums. Each of n terms errs by at most `max(2**-50, n * 2**-52)` times the largest
        magnitude.
    """
    if dim is None:
        return _Sum.apply(x.double().flatten(), 0)
    return _Sum.apply(x.double(), range(x.ndim)[dim])


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Multiply two matrices, with the same result under any BLAS.

    Each entry is first rounded by at most `sqrt(n) * 2**-25` times the largest magnitude in its row
    of `a` or column of `b`. The product itself is then exact.

    Parameters
    ----------
    a : Tensor of shape (m, n)
        The left matrix.
    b : Tensor of shape (n, k)
        The right matrix.

    Returns
    -------
    Tensor of float64 of shape (m, k)
        The product.
    """
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(f"matmul takes two matrices, not shapes {a.shape} and {b.shape}.")
    return _Matmul.apply(a.double(), b.double())


def _with_limits(x: Tensor, y: Tensor, *, at_zero: float) -> Tensor:
    y = torch.where(x == inf, inf, torch.where(x == 0, at_zero, y))
    return torch.where(x >= 0, y, nan)
