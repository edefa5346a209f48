"""Collects ONNX nodes and constants, each once, and keeps those that the outputs need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

# BitCast needs the first, and TreeEnsemble the second.
_OPSETS = {"": 26, "ai.onnx.ml": 5, "com.microsoft": 1}
_DOMAINS = {
    "LabelEncoder": "ai.onnx.ml",
    "TreeEnsemble": "ai.onnx.ml",
    "MurmurHash3": "com.microsoft",
    "Tokenizer": "com.microsoft",
}
# onnx cannot infer these operators' types, and before 1.24 its checker crashes without them.
_STATED_TYPES = {"MurmurHash3": onnx.TensorProto.INT32, "Tokenizer": onnx.TensorProto.STRING}
_IR_VERSION = 13


class Node(NamedTuple):
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


class Body(NamedTuple):
    """A loop's. Its nodes may read any value from outside."""

    nodes: list[Node]
    inputs: list[onnx.ValueInfoProto]
    outputs: list[onnx.ValueInfoProto]


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        """Values get numbers as names, but for the `reserved` names of inputs and outputs."""
        taken = set(reserved)
        self._names = (name for name in map("_{:x}".format, count()) if name not in taken)
        self._constants: dict[Any, tuple[str, np.ndarray]] = {}
        self._scopes: list[dict[Any, Node]] = [{}]

    def new_name(self) -> str:
        return next(self._names)

    def constant(self, array: np.ndarray) -> str:
        key = array.dtype, array.shape, tuple(array.flat) if array.dtype == "O" else array.tobytes()
        if key not in self._constants:
            self._constants[key] = self.new_name(), array
        return self._constants[key][0]

    def add(
        self, operator: str, inputs: Sequence[str], n_outputs: int = 1, **attributes: Any
    ) -> tuple[str, ...]:
        """Returns the names of the node's outputs."""
        is_small = all(type(each) in (int, str, tuple) for each in attributes.values())
        key = (operator, *inputs, *attributes.items()) if is_small else object()
        for scope in self._scopes:
            if key in scope:
                return scope[key].outputs
        outputs = tuple(self.new_name() for _ in range(n_outputs))
        self._scopes[-1][key] = Node(operator, tuple(inputs), outputs, attributes)
        return outputs

    def output(self, value: str, name: str) -> str:
        """An output must be a value of its own, in its own scope."""
        self._scopes[-1][object()] = Node("Identity", (value,), (name,), {})
        return name

    @contextmanager
    def inner_scope(self) -> Iterator[list[Node]]:
        """The list holds the nodes that were added, once the block has ended."""
        nodes: list[Node] = []
        self._scopes.append({})
        yield nodes
        nodes += self._scopes.pop().values()

    def model(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        needed, domains = set[str](), {""}
        graph = _graph(Body(list(self._scopes[0].values()), inputs, outputs), needed, domains)
        graph.initializer.extend(
            numpy_helper.from_array(array, name)
            for name, array in self._constants.values()
            if name in needed
        )
        opsets = [helper.make_opsetid(domain, _OPSETS[domain]) for domain in sorted(domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _graph(body: Body, needed: set[str], domains: set[str]) -> onnx.GraphProto:
    """Adds the values that it reads to `needed`, and its operators' domains to `domains`."""
    needed.update(each.name for each in body.outputs)
    kept, stated = [], []
    for operator, inputs, outputs, attributes in reversed(body.nodes):
        if needed.isdisjoint(outputs):
            continue
        needed.update(inputs)
        domains.add(domain := _DOMAINS.get(operator, ""))
        node = helper.make_node(operator, inputs, outputs, attributes.get("name"), domain=domain)
        for name, value in attributes.items():
            if name != "name":
                node.attribute.append(_attribute(name, value, needed, domains))
        kept.append(node)
        if operator in _STATED_TYPES:
            stated.append(helper.make_tensor_value_info(outputs[0], _STATED_TYPES[operator], None))
    return helper.make_graph(kept[::-1], "tabdet", body.inputs, body.outputs, value_info=stated)


def _attribute(name: str, value: Any, needed: set[str], domains: set[str]) -> onnx.AttributeProto:
    if isinstance(value, Body):
        value = _graph(value, needed, domains)
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    if isinstance(value, list):  # of integers, and perhaps millions, which are not checked singly
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value)
    return helper.make_attribute(name, value)
