"""torch's indexing, joining and reshaping as ONNX nodes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from tabdet.export.tracing import Traced, blank, cast, node, translates

_END = 2**63 - 1
_RUN = 64  # entries of a sorted table that a value is compared with at once


@translates("getitem")
def _indexed(result: Tensor, x: Tensor, index: Any) -> Tensor:
    parts = list(index) if isinstance(index, tuple) else [index]
    if any(each is ... for each in parts):
        n_skipped = x.ndim + 1 - sum(each is not None for each in parts)
        at = [each is ... for each in parts].index(True)
        parts[at : at + 1] = [slice(None)] * n_skipped
    match [at for at, each in enumerate(parts) if isinstance(each, Tensor)]:
        case []:
            return _sliced(x, parts)
        case [0] if parts[0].dtype == torch.bool:
            return node("GatherND", x, _places(parts[0]))
        case [axis] if all(each == slice(None) for each in parts[:axis] + parts[axis + 1 :]):
            return node("Gather", x, parts[axis], axis=axis)
        case [0, 1] if x.ndim == 2:
            return x.flatten()[parts[0] * x.shape[1] + parts[1]]
    raise ValueError("This model cannot be exported, as it mixes kinds of index.")


def _sliced(x: Tensor, parts: list[Any]) -> Tensor:
    """By slices without a step, integers and None."""
    old = [each for each in parts if each is not None]
    spans = [slice(each, each + 1 or None) if isinstance(each, int) else each for each in old]
    if cut := {axis: span for axis, span in enumerate(spans) if span != slice(None)}:
        stops = [_END if span.stop is None else span.stop for span in cut.values()]
        x = node("Slice", x, [span.start or 0 for span in cut.values()], stops, list(cut))
    if dropped := [axis for axis, each in enumerate(old) if isinstance(each, int)]:
        x = node("Squeeze", x, dropped)
    new = [each for each in parts if not isinstance(each, int)]
    added = [axis for axis, each in enumerate(new) if each is None]
    return node("Unsqueeze", x, added) if added else x


@translates("setitem")
def _assign(result: None, x: Traced, mask: Tensor, values: Tensor) -> None:
    x.value = node("ScatterND", x, _places(mask), values).value


def _places(mask: Tensor) -> Tensor:
    return node("Transpose", node("NonZero", mask))


@translates("flatten", "unflatten")
def _reshaped(result: Tensor, x: Tensor, *_: Any) -> Tensor:
    return node("Reshape", x, [size or -1 for size in result.shape])


@translates("T")
def _transposed(result: Tensor, x: Tensor) -> Tensor:
    return node("Transpose", x)


@translates("cat")
def _joined(result: Tensor, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    # Beside the rows, a second size of 0 is a true one.
    parts = [each for each in parts if each.shape[dim] or each.shape.count(0) < 2] or parts
    parts = [cast(each, result.dtype) for each in parts]
    return parts[0] if len(parts) == 1 else node("Concat", *parts, axis=dim)


@translates("stack")
def _stacked(result: Tensor, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    sequence = node("SequenceConstruct", *parts)  # quicker than a node for each part
    return node("ConcatFromSequence", sequence, axis=dim, new_axis=1)


@translates("unbind")
def _unbound(results: Sequence[Tensor], x: Tensor, dim: int = 0) -> list[Traced]:
    return [node("Gather", x, at, axis=dim) for at in range(len(results))]


@translates("split")
def _split(results: Sequence[Tensor], x: Tensor, size: Any, dim: int = 0) -> list[Tensor]:
    """Rows stay in one piece."""
    if len(results) == 1:
        return [x]
    ends = list(accumulate((each.shape[dim] for each in results), initial=0))
    return [node("Slice", x, [a], [b], [dim]) for a, b in pairwise(ends)]


@translates("expand_as")
def _expanded(result: Tensor, x: Tensor, other: Tensor) -> Tensor:
    return node("Expand", x, node("Shape", other), like=result)


@translates("full_like")
def _filled(result: Tensor, x: Tensor, value: float, **_: Any) -> Tensor:
    return _expanded(result, cast(value, result.dtype), x)


translates("ones_like")(lambda result, x, **_: _filled(result, x, 1))
translates("zeros_like")(lambda result, x, **_: _filled(result, x, 0))


@translates("searchsorted")
def _count_below(result: Tensor, ascending: Tensor, values: Tensor) -> Tensor:
    """A long table is searched in runs: first among their ends, and then within one."""
    if isinstance(ascending, Traced):  # a table for each row
        return (ascending[:, None] < values[..., None]).sum(-1)
    if len(ascending) <= 4 * _RUN:
        return (ascending < values[..., None]).sum(-1)
    largest = torch.inf if ascending.is_floating_point() else _END
    padding = ascending.new_full((_RUN - len(ascending) % _RUN,), largest)
    runs = torch.cat([ascending, padding]).view(-1, _RUN)
    run = _count_below(result, runs[:, -1], values)
    return run * _RUN + (runs[run] < values[..., None]).sum(-1)


def size_of(x: Tensor, dim: int = 0) -> Tensor:
    """A scalar, at run time."""
    return node("Gather", node("Shape", x), dim, like=blank(torch.int64))


def counting_to(n: Tensor) -> Tensor:
    return node("Range", 0, n, 1, like=blank(torch.int64, 0))


def looked_up(x: Tensor, keys: Any, values: Tensor, default: float) -> Tensor:
    """By a hash table. `keys` is an array of x's type."""
    tensors: dict[str, Any] = {
        "values_tensor": values.numpy(),
        "default_tensor": values.new_tensor([default]).numpy(),
    }
    if keys.dtype == object:
        tensors["keys_strings"] = tuple(key.encode("utf-8", "surrogatepass") for key in keys)
    else:
        tensors["keys_tensor"] = keys
    like = blank(values.dtype, *x.shape)
    return node("LabelEncoder", x, like=like, **tensors) if len(keys) else _filled(like, x, default)
