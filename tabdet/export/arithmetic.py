"""torch's arithmetic as ONNX nodes that round the same way, whatever an optimiser does to them."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor

from tabdet.export.tracing import ELEMENT_TYPES, Traced, cast, node, translates

_ARITHMETIC = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "matmul": "MatMul"}
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_LOGIC = {"and": "And", "or": "Or", "xor": "Xor", "invert": "Not"}
_PLAIN = {"abs": "Abs", "neg": "Neg", "round": "Round"}


def _arithmetic(operator: str, result: Tensor, a: Any, b: Any) -> Traced:
    a, b = cast(a, result.dtype), cast(b, result.dtype)
    # ONNX Runtime would drop x + 0, which turns -0.0 into 0.0; and make y / x of (1 / x) * y.
    if operator == "Add" and _is_number(b, 0) and result.is_floating_point():
        return node("Sub", b, node("Neg", a))
    if operator == "Div" and _is_number(a, 1):
        return node("Div", -a, node("Neg", b))
    return node(operator, a, b)


def _is_number(x: Tensor, value: int) -> bool:
    return not isinstance(x, Traced) and x.numel() == 1 and x.item() == value


def _reflected(operator: str, result: Tensor, b: Any, a: Any) -> Traced:
    if operator == "Div":  # as torch computes a number over a tensor
        reciprocal = _arithmetic(operator, result, 1.0, b)
        return reciprocal if a == 1 else _arithmetic("Mul", result, reciprocal, a)
    return _arithmetic(operator, result, a, b)


def _comparison(operator: str, result: Tensor, a: Any, b: Any) -> Traced:
    dtype = torch.result_type(*(x.sample if isinstance(x, Traced) else x for x in (a, b)))
    return node(operator, cast(a, dtype), cast(b, dtype), like=result)


def _logic(operator: str, result: Tensor, *operands: Any) -> Traced:
    operator = operator if result.dtype == torch.bool else f"Bitwise{operator}"
    return node(operator, *(cast(each, result.dtype) for each in operands))


for _name, _operator in _ARITHMETIC.items():
    translates(_name)(partial(_arithmetic, _operator))
    translates(f"r{_name}")(partial(_reflected, _operator))
for _name, _operator in _COMPARISONS.items():
    translates(_name)(partial(_comparison, _operator))
for _name, _operator in _LOGIC.items():
    translates(_name, f"r{_name}")(partial(_logic, _operator))
for _name, _operator in _PLAIN.items():
    translates(_name)(partial(lambda operator, result, x: node(operator, x), _operator))


@translates("ne")
def _differs(result: Tensor, a: Any, b: Any) -> Tensor:
    return ~(a == b)


@translates("remainder", "mod")
def _remainder(result: Tensor, a: Tensor, b: Any) -> Tensor:
    """Of integers, with the divisor's sign."""
    return node("Mod", a, cast(b, result.dtype))


@translates("floordiv")
def _floor_divide(result: Tensor, a: Tensor, b: Any) -> Tensor:
    return node("Div", a - a % b, cast(b, result.dtype))  # Div alone rounds towards 0.


@translates("rshift")
def _shift_right(result: Tensor, a: Tensor, bits: int) -> Tensor:
    return node("Div", a & -(1 << bits), 1 << bits)  # BitShift takes no signed integers.


@translates("lshift")
def _shift_left(result: Tensor, a: Tensor, bits: int) -> Tensor:
    return a * (1 << bits)


@translates("where")
def _where(result: Tensor, condition: Tensor, a: Any, b: Any) -> Tensor:
    return node("Where", condition, cast(a, result.dtype), cast(b, result.dtype))


@translates("minimum")
def _minimum(result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return node("Min", a, b)


@translates("clamp")
def _clamp(result: Tensor, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else torch.where(x < min, min, x)
    return x if max is None else torch.where(x > max, max, x)


@translates("double", "long", "contiguous", "detach", "clone", "cpu")
def _converted(result: Tensor, x: Tensor) -> Tensor:
    return cast(x, result.dtype)


@translates("view")
def _reinterpreted(result: Tensor, x: Tensor, dtype: torch.dtype) -> Tensor:
    return node("BitCast", x, to=ELEMENT_TYPES[dtype])


def _reduction(
    operator: str, result: Tensor, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor:
    axes = () if dim is None else ([dim % x.ndim],)  # Runtimes mistake -1 if x is empty.
    return node(operator, cast(x, result.dtype), *axes, keepdims=int(keepdim))


for _name, _operator in {"sum": "ReduceSum", "amax": "ReduceMax", "amin": "ReduceMin"}.items():
    translates(_name)(partial(_reduction, _operator))


@translates("any")
def _any(result: Tensor, x: Tensor) -> Tensor:
    return x.sum() > 0


@translates("argmax")
def _argmax(result: Tensor, x: Tensor, dim: int) -> Tensor:
    return node("ArgMax", x, axis=dim, keepdims=0)


@translates("cumsum")
def _running_sum(result: Tensor, x: Tensor, dim: int) -> Tensor:
    return node("CumSum", x, dim)
