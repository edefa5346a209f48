"""Loops, and errors at run time, as ONNX nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tabdet.exact.loops import Step
from tabdet.export.graph import Body, Graph
from tabdet.export.indexing import counting_to, size_of
from tabdet.export.tracing import Traced, blank, described, names_of, node, translates


@translates("scan")
def _scan(step: Step, state: Sequence[Traced], most: int) -> tuple[Tensor, tuple[Tensor, ...]]:
    return _loop(state[0].graph, lambda count, *own: step(count.double(), *own), state, most)


def by_row(function: Callable[[Tensor], Tensor], x: Traced) -> Tensor:
    """`function` of each entry of a vector, stacked. Its results must be of one shape."""

    def step(at: Tensor) -> tuple[bool, Tensor, tuple[()]]:
        return True, function(node("Gather", x, at, like=blank(x.dtype))), ()

    return _loop(x.graph, step, (), size_of(x))[0]


def in_chunks(function: Callable[[Tensor], Tensor], x: Any, most_rows: int) -> Tensor:
    """`function(x)`, for one that treats rows singly and needs much memory for each."""
    n_rows = size_of(x)
    n_chunks = ((n_rows + (most_rows - 1)) // most_rows).clamp(min=1)
    size = (n_rows + n_chunks - 1) // n_chunks
    rows = counting_to(size)

    def step(at: Tensor) -> tuple[bool, Tensor, tuple[()]]:
        # Chunks must be of one size, so the last may go on to the first rows.
        return True, function(x[(rows + at * size) % n_rows.clamp(min=1)]), ()

    chunks = _loop(x.graph, step, (), n_chunks)[0].flatten(0, 1)
    return node("Slice", chunks, [0], n_rows[None], [0])


def refusing(x: Tensor, is_wrong: Tensor, reason: str) -> Tensor:
    """x, unless anything `is_wrong`. ONNX has no way to raise an error, but an index that is out of
    range fails, and the runtime's message names the node."""
    return x * node("Gather", [1.0], is_wrong.sum(), like=blank(torch.float64), name=reason)


def _loop(
    graph: Graph, step: Step, state: Sequence[Tensor], most: Any
) -> tuple[Tensor, tuple[Tensor, ...]]:
    samples = [blank(torch.int64), blank(torch.bool), *(blank(x.dtype, *x.shape) for x in state)]
    count, is_on, *carried = inputs = [Traced.of(graph, graph.new_name(), own) for own in samples]
    with graph.inner_scope() as nodes:
        goes_on, kept, carried = step(count, *carried)  # type: ignore[assignment]
        results: list[Any] = [is_on if goes_on is True else goes_on, *carried, kept]
        outputs = [described(graph.output(x.value, graph.new_name()), x) for x in results]
    body = Body(nodes, [described(x.value, x) for x in inputs], outputs)
    names = graph.add("Loop", names_of(graph, [most, True, *state]), len(state) + 1, body=body)
    last = tuple(Traced.of(graph, *each) for each in zip(names, samples[2:], strict=False))
    n_kept = 0 if isinstance(most, Traced) else most  # or fewer, but 0 would mean rows
    return Traced.of(graph, names[-1], blank(kept.dtype, n_kept, *kept.shape)), last
