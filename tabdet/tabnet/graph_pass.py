"""Training passes on CUDA, replayed from graphs.

A `TorchPass` is thousands of small operations, and starting each from Python takes far longer than
running it. A graph starts them all at once, on tensors that stay where they were recorded.
"""

from __future__ import annotations

import gc
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tabdet.tabnet.passes import Batch, Pass, TorchPass
from tabdet.tabnet.program import Program

_STEPS_BEFORE_RECORDING = 3  # which also let CUDA's libraries set themselves up
_capturing = threading.Lock()  # A process may have only one capture under way.


class Graphs:
    """Makes the passes of one fit, of which only one may be in use at a time."""

    def __init__(self) -> None:
        self._n_steps: Counter[Any] = Counter()
        self._recording: _Recording | None = None

    def __call__(self, program: Program, batch: Batch) -> Pass:
        return _GraphPass(program, batch, self)

    def recording_for(self, program: Program, batch: Batch, weights: Tensor) -> _Recording | None:
        kind = batch.X.shape, batch.dropout  # It changes when a member stops, or dropout ends.
        self._n_steps[kind] += 1
        if self._n_steps[kind] == 1:
            self._recording = None
        if self._n_steps[kind] == _STEPS_BEFORE_RECORDING + 1:
            try:
                self._recording = _Recording(program, batch, weights)
            except RuntimeError as error:
                warnings.warn(
                    f"Steps run without a CUDA graph, more slowly but to the same model: {error}",
                    stacklevel=1,
                )
        return self._recording


class _GraphPass(TorchPass):
    def __init__(self, program: Program, batch: Batch, graphs: Graphs) -> None:
        super().__init__(program, batch)
        self._graphs = graphs

    def forward(self, weights: Sequence[Tensor], keeps_tape: bool) -> Tensor:
        stacked = torch.stack(list(weights))
        self._recording = self._graphs.recording_for(self.program, self.batch, stacked)
        results = self._recording.forward(self.batch, stacked) if self._recording else None
        if results is None:
            self._recording = None
            return super().forward(weights, keeps_tape)
        return results

    def propagate(self, gradient: Tensor) -> Tensor:
        return (self._recording.propagate if self._recording else super().propagate)(gradient)

    def weight_gradient(self, grids: Tensor) -> Tensor:
        recording = self._recording
        return (recording.weight_gradient if recording else super().weight_gradient)(grids)


class _Recording:
    def __init__(self, program: Program, batch: Batch, weights: Tensor) -> None:
        """Raises a RuntimeError unless the graphs give the bits of a plain pass."""
        plain = TorchPass(program, batch)
        self._unconverged = plain.unconverged = weights.new_zeros((), dtype=torch.bool)
        results = plain.forward(weights.unbind(), keeps_tape=True)
        grids = plain.grids(plain.propagate(results), results.shape[2])
        gradient = plain.weight_gradient(grids)
        del plain  # Its tapes make room for those of the graphs.

        X, noise, constants = batch.X.clone(), batch.noise.clone(), batch.constants.clone()
        # Kept, because the graphs read and write its tensors.
        self._pass = own = TorchPass(program, batch._replace(X=X, noise=noise, constants=constants))
        own.unconverged = self._unconverged

        def forward(weights: Tensor, *_: Tensor) -> Tensor:
            return own.forward(weights.unbind(), keeps_tape=True)

        self._forward = _Graph(forward, [weights.clone(), X, noise, constants])
        self.propagate = _Graph(own.propagate, [results.clone()])
        self.weight_gradient = _Graph(own.weight_gradient, [grids.clone()])
        replayed = self._forward(weights, batch.X, batch.noise, batch.constants)
        self.propagate(results)
        if not (replayed.equal(results) and self.weight_gradient(grids).equal(gradient)):
            raise RuntimeError("its first replay differed from a plain step.")

    def forward(self, batch: Batch, weights: Tensor) -> Tensor | None:
        """None if a mask needed more of Newton's steps than a graph holds."""
        self._unconverged.fill_(False)
        results = self._forward(weights, batch.X, batch.noise, batch.constants)
        return None if self._unconverged else results


class _Graph:
    def __init__(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> None:
        self._inputs, self._graph = inputs, torch.cuda.CUDAGraph()
        # torch's default capture stream may be on another device, and stays current on failure.
        stream = torch.cuda.Stream(inputs[0].device)
        capture = torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local")
        with _capturing, _without_collection(), torch.cuda.stream(stream), capture:
            self._output = function(*inputs)
        self._output.fill_(torch.nan)  # So that an empty graph fails the check of its replay.

    def __call__(self, *arguments: Tensor) -> Tensor:
        for place, argument in zip(self._inputs, arguments, strict=True):
            place.copy_(argument)
        self._graph.replay()
        return self._output.clone()


@contextmanager
def _without_collection() -> Iterator[None]:
    """To destroy an earlier fit's graph during a capture is an error in CUDA."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
