"""Selects and bit casts that mean the same on tensors, Python floats and symbols, and in kernels.

With these and the arithmetic operators, a `formula` is written once for all of them.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import torch
from numba import types
from numba.extending import lower_builtin, overload, type_callable
from torch import Tensor

from tabdet.exact.compiler import formula
from tabdet.exact.simd import Vector, common_type, convert
from tabdet.exact.symbols import Symbol

# float64 or int64 values: a tensor, a Python number, a symbol, or a kernel's scalar or vector.
Values = Any

MAGNITUDE_BITS = 2**63 - 1


def where(condition: Values, if_true: Values, if_false: Values) -> Values:
    """With a tensor condition, at least one choice must be a tensor: it gives the dtype."""
    if isinstance(condition, Tensor):
        return torch.where(condition, if_true, if_false)
    if isinstance(condition, Symbol):
        return condition.apply("{} ? {} : {}", condition, if_true, if_false)
    return if_true if condition else if_false


def to_bits(x: Values) -> Values:
    if isinstance(x, Tensor):
        return x.view(torch.int64)
    if isinstance(x, Symbol):
        return x.apply("to_bits({})", x)
    return struct.unpack("q", struct.pack("d", x))[0]


def from_bits(bits: Values) -> Values:
    if isinstance(bits, Tensor):
        return bits.view(torch.float64)
    if isinstance(bits, Symbol):
        return bits.apply("from_bits({})", bits)
    return struct.unpack("d", struct.pack("q", bits))[0]


def to_float(integer: Values) -> Values:
    if isinstance(integer, Symbol):
        return integer.apply("double({})", integer)
    return integer.double() if isinstance(integer, Tensor) else float(integer)


def indicator(condition: Values) -> Values:
    """1.0 where the condition holds, else 0.0."""
    return to_float(condition)


def wrapping_multiply(word: Values, factor: int) -> Values:
    """An int64 product modulo 2**64. numba's own `*` assumes that nothing overflows."""
    if isinstance(word, int):
        return (word * factor + 2**63) % 2**64 - 2**63
    if isinstance(word, Symbol):
        return word.apply("Int(Word({}) * Word({}))", word, factor)
    return word * factor


@formula
def maximum(a: Values, b: Values) -> Values:
    """`b` on a tie or NaN. torch.maximum leaves the sign of a zero to the hardware."""
    return where(a > b, a, b)


@formula
def minimum(a: Values, b: Values) -> Values:
    return where(a < b, a, b)


@formula
def clamp(x: Values, low: Values, high: Values) -> Values:
    return minimum(high, maximum(low, x))


@formula
def absolute(x: Values) -> Values:
    return from_bits(to_bits(x) & MAGNITUDE_BITS)


@type_callable(where)
def _type_where(context: Any) -> Any:
    return lambda condition, if_true, if_false: common_type(condition, if_true, if_false)


@lower_builtin(where, types.Any, types.Any, types.Any)
def _lower_where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    choices = zip(values[1:], signature.args[1:], strict=True)
    result = signature.return_type
    if_true, if_false = (convert(context, builder, *each, result) for each in choices)
    return builder.select(values[0], if_true, if_false)


@overload(indicator, inline="always")
def _indicator_in_kernels(condition):  # type: ignore[no-untyped-def]  # numba compares signatures
    return lambda condition: where(condition, 1.0, 0.0)


@type_callable(wrapping_multiply)
def _type_wrapping_multiply(context: Any) -> Any:
    return lambda word, factor: types.int64


@lower_builtin(wrapping_multiply, types.int64, types.int64)
def _lower_wrapping_multiply(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.mul(*values)


def _define_cast(function: Callable[..., Any], dtype: Any, instruction: str) -> None:
    @type_callable(function)
    def typing(context: Any) -> Any:
        return lambda x: Vector(dtype, x.width) if isinstance(x, Vector) else dtype

    @lower_builtin(function, types.Any)
    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        source = signature.args[0]
        widened = convert(context, builder, values[0], source, common_type(source))
        return getattr(builder, instruction)(widened, context.get_value_type(signature.return_type))


_define_cast(to_bits, types.int64, "bitcast")
_define_cast(from_bits, types.float64, "bitcast")
_define_cast(to_float, types.float64, "sitofp")
