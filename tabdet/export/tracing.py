"""A tensor that records what is done to it as ONNX nodes.

It holds no data, only a sample without rows, on which torch works out each result's dtype and
shape. So a size of 0 stands for one that is known only at run time. Whatever does not depend on a
traced tensor is simply computed, and enters the graph as a constant.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from tabdet.export.graph import Graph

STRING = torch.int16  # torch has no strings, and no model uses this dtype
ELEMENT_TYPES = {
    torch.float64: TensorProto.DOUBLE,
    torch.float32: TensorProto.FLOAT,
    torch.int64: TensorProto.INT64,
    torch.int32: TensorProto.INT32,
    torch.uint8: TensorProto.UINT8,
    torch.bool: TensorProto.BOOL,
    STRING: TensorProto.STRING,
}
_OF_THE_SAMPLE = {
    "shape",
    "ndim",
    "dtype",
    "requires_grad",
    "len",
    "dim",
    "size",
    "is_floating_point",
}
_translations: dict[str, Callable[..., Any]] = {}

Function = TypeVar("Function", bound=Callable[..., Any])


class Traced(Tensor):
    graph: Graph
    value: str  # its name in the graph
    sample: Tensor

    @classmethod
    def of(cls, graph: Graph, value: str, sample: Tensor) -> Traced:
        traced = sample.as_subclass(cls)
        traced.graph, traced.value, traced.sample = graph, value, sample
        return traced

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_property, kwargs = function.__name__ == "__get__", kwargs or {}
        name = (function.__self__ if is_property else function).__name__
        name = name.strip("_") if name.startswith("__") else name
        if name == "device":  # No kernel takes such a tensor, so the plain-torch code runs.
            return torch.device("meta")
        if name not in _translations and name not in _OF_THE_SAMPLE:
            raise ValueError(f"This model cannot be exported, as it uses torch's {name!r}.")
        if name == "scan":  # Its steps are traced, and are not run on samples.
            return _translations[name](*args, **kwargs)
        sample = function(*_samples(args), **kwargs)
        if name in _OF_THE_SAMPLE:
            return sample
        return _with_sample(_translations[name](sample, *args, **kwargs), sample)


def translates(*names: str) -> Callable[[Function], Function]:
    """Register how to trace torch's functions and methods of these names. The translation is given
    the result's sample, and then the arguments."""

    def register(translation: Function) -> Function:
        _translations.update(dict.fromkeys(names, translation))
        return translation

    return register


def node(operator: str, *inputs: Any, like: Tensor | None = None, **attributes: Any) -> Traced:
    """One ONNX node. Its result has the dtype and shape of `like`, or of the first traced input."""
    first = next(each for each in inputs if isinstance(each, Traced))
    (value,) = first.graph.add(operator, names_of(first.graph, inputs), **attributes)
    return Traced.of(first.graph, value, _samples(first if like is None else like))


def names_of(graph: Graph, inputs: Sequence[Any]) -> list[str]:
    return [x.value if isinstance(x, Traced) else graph.constant(_array(x)) for x in inputs]


def cast(x: Any, dtype: torch.dtype) -> Any:
    """Of a traced tensor, a plain one or a number."""
    if not isinstance(x, Traced):
        return torch.as_tensor(x, dtype=dtype)
    if x.dtype == dtype:
        return x
    return node("Cast", x, like=x.sample.to(dtype), to=ELEMENT_TYPES[dtype])


def blank(dtype: torch.dtype, *shape: int) -> Tensor:
    """A sample."""
    return torch.zeros(shape, dtype=dtype)


def described(name: str, x: Tensor, rows: str | None = None) -> onnx.ValueInfoProto:
    shape = [size or rows for size in x.shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[x.dtype], shape)


def _array(x: Any) -> np.ndarray:
    array = x.detach().numpy() if isinstance(x, Tensor) else np.asarray(x)
    return array.astype(object) if array.dtype.kind == "U" else array


def _samples(given: Any) -> Any:
    if isinstance(given, list | tuple):
        return type(given)(map(_samples, given))
    return given.sample if isinstance(given, Traced) else given


def _with_sample(result: Any, sample: Any) -> Any:
    if isinstance(result, list | tuple):
        return tuple(map(_with_sample, result, sample))
    return Traced.of(result.graph, result.value, sample) if isinstance(result, Traced) else result
