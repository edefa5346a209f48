"""SIMD vectors for numba kernels.

`+ - * /`, comparisons and bit operations act on each element just as on a scalar, so a `formula`
runs on vectors unchanged. LLVM maps them to whatever vector registers the CPU has.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from tabdet.exact.compiler import formula, intrinsic
from tabdet.internals import cpu_features, llvm_utils

# Two x86 vector registers wide, so that each broadcast scalar is used by two instructions.
SIMD_WIDTH = 16 if "+avx512f" in cpu_features() else 8
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, width: int = SIMD_WIDTH) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def common_type(*operands: Any) -> Any:
    """float64 if any operand is a float, else int64; a vector if any operand is one."""
    is_float = any(isinstance(getattr(each, "dtype", each), types.Float) for each in operands)
    dtype = types.float64 if is_float else types.int64
    widths = [each.width for each in operands if isinstance(each, Vector)]
    return Vector(dtype, widths[0]) if widths else dtype


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Cast a scalar, and broadcast it if the target is a vector."""
    if isinstance(source, Vector) or not isinstance(target, Vector):
        return context.cast(builder, value, source, target)
    scalar = context.cast(builder, value, source, target.dtype)
    empty = ir.Constant(context.get_value_type(target), ir.Undefined)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, target.width)(None))


def _define(function: Callable[..., Any], on_floats: str, on_integers: str) -> None:
    """Define a vector operator, from the names of its LLVM instructions or comparison."""
    compares = not on_integers.isidentifier() and on_integers != ""

    @type_callable(function)
    def typing(context: Any) -> Any:
        def typer(left, right):  # type: ignore[no-untyped-def]  # numba compares signatures
            if not isinstance(left, Vector) and not isinstance(right, Vector):
                return None
            shared = common_type(left, right)
            return Vector(types.boolean, shared.width) if compares else shared

        return typer

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    @lower_builtin(function, types.Number, Vector)
    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shared = common_type(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        operands = [convert(context, builder, value, kind, shared) for value, kind in pairs]
        is_float = shared.dtype == types.float64
        if compares:
            return (builder.fcmp_ordered if is_float else builder.icmp_signed)(on_floats, *operands)
        return getattr(builder, on_floats if is_float else on_integers)(*operands)


for _function, _on_floats, _on_integers in [
    (operator.add, "fadd", "add"),
    (operator.iadd, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", ""),
    (operator.and_, "", "and_"),
    (operator.or_, "", "or_"),
    (operator.xor, "", "xor"),
    (operator.lshift, "", "shl"),
    (operator.rshift, "", "ashr"),
    (operator.lt, "<", "<"),
    (operator.gt, ">", ">"),
    (operator.le, "<=", "<="),
    (operator.ge, ">=", ">="),
]:
    _define(_function, _on_floats, _on_integers)


def address_of(
    context: Any, builder: Any, array_type: Any, value: Any, index: Any, pointee: Any
) -> Any:
    """Where `array[index]` starts, for an int64 index."""
    array = context.make_array(array_type)(context, builder, value)
    if array_type.ndim == 1 and array_type.layout == "C":
        return builder.bitcast(builder.gep(array.data, [index]), pointee.as_pointer())
    offset = builder.mul(index, builder.extract_value(array.strides, 0))
    start = builder.bitcast(array.data, llvm_utils.voidptr_t)
    return builder.bitcast(builder.gep(start, [offset]), pointee.as_pointer())


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    """`address_of` in an intrinsic whose first arguments are (array, index)."""
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return address_of(context, builder, signature.args[0], values[0], index, pointee)


def _loader(width: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, index: Any) -> Any:
        result = Vector(array.dtype, width)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointee = context.get_value_type(result)
            return builder.load(_address(context, builder, signature, values, pointee), align=8)

        return result(array, index), codegen

    return load


load = _loader(SIMD_WIDTH)  # load(array, index): the numbers that start at array[index]
load_pair, load_four, load_sixteen = _loader(2), _loader(4), _loader(16)


@intrinsic
def load_eight_bytes(typing: Any, array: Any, index: Any) -> Any:
    """As one integer, in whose low byte `array[index]` is."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = builder.load(_address(context, builder, signature, values, ir.IntType(64)), align=1)
        return word if sys.byteorder == "little" else builder.bswap(word)

    return types.uint64(array, index), codegen


@intrinsic
def load_pairs(typing: Any, array: Any, starts: Any, offset: Any) -> Any:
    """For a tuple of `starts`: a vector of `array[start + offset]`, and one of the next numbers."""
    result = Vector(array.dtype, len(starts))

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointee = context.get_value_type(Vector(array.dtype, 2))
        vectors = [ir.Constant(context.get_value_type(result), ir.Undefined)] * 2
        for lane in range(len(starts)):
            index = builder.add(builder.extract_value(values[1], lane), values[2])
            address = address_of(context, builder, array, values[0], index, pointee)
            both = builder.load(address, align=8)
            for at in range(2):
                number = builder.extract_element(both, _I32(at))
                vectors[at] = builder.insert_element(vectors[at], number, _I32(lane))
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(result, 2)(array, starts, types.int64), codegen


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, values[2].type)
        builder.store(values[2], address, align=8)

    return types.void(array, index, vector), codegen


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, llvm_utils.int8_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = llvm_utils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])  # read, keep, data

    return types.void(array, index), codegen


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    """Broadcast a scalar to a vector."""
    result = Vector(common_type(scalar))

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return convert(context, builder, values[0], signature.args[0], result)

    return result(scalar), codegen


@intrinsic
def pair(typing: Any, first: Any, second: Any) -> Any:
    result = Vector(types.int64, 2)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        both = convert(context, builder, values[0], types.int64, result)
        return builder.insert_element(both, values[1], _I32(1))

    return result(types.int64, types.int64), codegen


@intrinsic
def element(typing: Any, vector: Any, index: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), codegen


def _count(builder: Any, condition: Any) -> Any:
    mask = builder.bitcast(condition, ir.IntType(condition.type.count))
    return builder.ctpop(builder.zext(mask, ir.IntType(64)))


@intrinsic
def count_true(typing: Any, condition: Any) -> Any:
    return types.int64(condition), lambda context, builder, _, values: _count(builder, values[0])


@intrinsic
def count_below(typing: Any, array: Any, index: Any, limit: Any) -> Any:
    """Among the 16 floats from `array[index]` on. The limit has their type."""
    vector = Vector(array.dtype, 16)

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, context.get_value_type(vector))
        limits = convert(context, builder, values[2], array.dtype, vector)
        return _count(builder, builder.fcmp_ordered("<", builder.load(address, align=4), limits))

    return types.uint64(array, index, array.dtype), codegen


@formula
def any_true(condition: Any) -> bool:
    return count_true(condition) != 0


@intrinsic
def horizontal_sum(typing: Any, vector: Any) -> Any:
    """The sum of a vector's elements. Only for exact sums: the order depends on SIMD_WIDTH."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, half = values[0], vector.width // 2
        while half:
            partners = ir.VectorType(_I32, vector.width)([i ^ half for i in range(vector.width)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
            half //= 2
        return builder.extract_element(total, _I32(0))

    return types.float64(vector), codegen


@intrinsic
def add_product(typing: Any, total: Any, scalar: Any, vector: Any) -> Any:
    """`total + scalar * vector`. Only for exact results, since only some CPUs fuse it."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factor = convert(context, builder, values[1], signature.args[1], vector)
        product = builder.fmul(factor, values[2], flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return total(total, scalar, vector), codegen
