"""Puts a model's graph together, describes it, checks it and writes it."""

from __future__ import annotations

import json
from dataclasses import replace
from os import PathLike
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor

from tabdet import atomic
from tabdet.export import outputs
from tabdet.export.check import check
from tabdet.export.graph import Graph
from tabdet.export.inputs import Signature
from tabdet.export.tracing import ELEMENT_TYPES, described, node
from tabdet.learning.fitted import Fitted
from tabdet.parallel import threads
from tabdet.table import levels
from tabdet.version import __version__

_ROWS = "rows"
_MOST_BYTES = 2**31 - 1  # of a protobuf message


def write(fitted: Fitted, path: str | PathLike[str], coverage: float, times: Tensor | None) -> None:
    atomic.check_writable(path)
    fingerprint = fitted.fingerprint
    if fitted.baseline is not None:
        fitted = replace(fitted, baseline=fitted.baseline.at(times))
    signature = Signature(fitted, outputs.names(fitted))
    with torch.no_grad(), threads.limited_to(1):  # for many small operations
        model = _traced(fitted, signature, coverage)
    model.producer_name, model.producer_version = "tabdet", __version__
    helper.set_model_props(
        model, {"fingerprint": fingerprint} | _metadata(fitted, signature, coverage)
    )
    if model.ByteSize() > _MOST_BYTES:
        raise ValueError("This model cannot be exported, as an ONNX file holds at most 2 GB.")
    content = model.SerializeToString()
    check(content, fitted, signature, coverage)
    with atomic.replacing(path) as temporary:
        temporary.write_bytes(content)


def _traced(fitted: Fitted, signature: Signature, coverage: float) -> onnx.ModelProto:
    samples, names = signature.samples(), outputs.names(fitted)
    graph, results = Graph([*samples, *names]), []
    found = outputs.traced(fitted, signature.trace(graph), coverage)
    for name, own in zip(names, found, strict=True):
        if isinstance(own, list):
            graph.output(node("SequenceConstruct", *own).value, name)
            element = ELEMENT_TYPES[torch.float64]
            results.append(helper.make_tensor_sequence_value_info(name, element, [_ROWS, None]))
        else:
            results.append(described(graph.output(own.value, name), own, _ROWS))
    return graph.model([described(name, own, _ROWS) for name, own in samples.items()], results)


def _metadata(fitted: Fitted, signature: Signature, coverage: float) -> dict[str, str]:
    columns = [
        field._asdict() | {"levels": levels.named(own)}
        for field, own in zip(signature.fields, fitted.encoding.columns.levels, strict=True)
    ]
    schema: dict[str, Any] = {"columns": columns, "has_offset": signature.has_offset}
    if fitted.target.has_classes:
        schema["classes"] = _classes(fitted)
    if fitted.baseline is not None:
        schema["times"] = fitted.baseline.times.tolist()
    found = {"schema": json.dumps(schema)}
    return found if fitted.uncertainty is None else found | {"coverage": repr(float(coverage))}


def _classes(fitted: Fitted) -> list[Any]:
    """As `prediction` gives them, and a list of such for several tasks."""
    labels = iter(outputs.labels(fitted.target).tolist())
    by_task = [[next(labels) for _ in range(task.n_outputs)] for task in fitted.target.each_task]
    return by_task if fitted.target.tasks else by_task[0]
