"""A batch's forward and backward pass through a program, as one autograd function.

A layer's weight gradient is a matrix product over rows. Its operands are rounded to one grid,
taken from the whole batch, so the result is the same however rows are ordered or shared out.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact.sums import product_bits, rounder
from tabdet.exact.transfers import sent
from tabdet.learning.first_order import first_order
from tabdet.parallel.process_group import ProcessGroup, share_of
from tabdet.tabnet import reference
from tabdet.tabnet.formulas import Dropout
from tabdet.tabnet.program import Program

_SLOTS_PER_CHUNK = 2**24


class Batch(NamedTuple):
    X: Tensor  # (members or 1, rows, columns), float64
    noise: Tensor  # (members or 1, rows): a random int64 that seeds each row's dropout
    dropout: Dropout
    constants: Tensor  # (members, constants)
    blocks: Sequence[tuple[int, int]]  # the slots to return, as (first, count)
    reads_entropy: bool = True  # If not, its result may be wrong, though its gradient counts.

    @property
    def slots(self) -> Tensor:
        """(results,), on the CPU."""
        return torch.tensor([first + i for first, n in self.blocks for i in range(n)], device="cpu")

    def of(self, members: slice) -> Batch:
        X, noise = (each[members] if len(each) > 1 else each for each in (self.X, self.noise))
        return self._replace(X=X, noise=noise, constants=self.constants[members])


class Pass(ABC):
    def __init__(self, program: Program, batch: Batch) -> None:
        self.program, self.batch = program, batch

    @abstractmethod
    def forward(self, weights: Sequence[Tensor], keeps_tape: bool) -> Tensor:
        """(results, members, rows). The members' weights must not change before `backward`."""

    @abstractmethod
    def propagate(self, gradient: Tensor) -> Tensor:
        """Fill the tape of gradients. Returns (members, layers, 2), the largest magnitudes of
        each layer's inputs and output gradients."""

    @abstractmethod
    def weight_gradient(self, grids: Tensor) -> Tensor:
        """(members, weights), given the rounding constants for those magnitudes."""

    def backward(self, gradient: Tensor) -> Tensor:
        return self.weight_gradient(self.grids(self.propagate(gradient), gradient.shape[2]))

    def grids(self, peaks: Tensor, n_rows: int) -> Tensor:
        return rounder(peaks, self.gradient_bits(n_rows))

    def gradient_bits(self, n_rows: int) -> int:
        return product_bits(n_rows * (self.program.design.n_steps + 1))


PassFactory = Callable[[Program, Batch], Pass]


class SharedPass(Pass):
    """Each worker of a process group runs some rows of the batch, and all get the whole result."""

    def __init__(
        self, kind: PassFactory, program: Program, batch: Batch, group: ProcessGroup
    ) -> None:
        super().__init__(program, batch)
        self._group, self._own = group, share_of(batch.X.shape[1], group.rank, group.size)
        X, noise = (part[:, self._own].contiguous() for part in (batch.X, batch.noise))
        self._part = kind(program, batch._replace(X=X, noise=noise)) if X.shape[1] else None

    def forward(self, weights: Sequence[Tensor], keeps_tape: bool) -> Tensor:
        results = self.batch.X.new_zeros(len(self.batch.slots), len(weights), self.batch.X.shape[1])
        if self._part:
            results[..., self._own] = self._part.forward(weights, keeps_tape)
        return self._group.reduce(results)

    def propagate(self, gradient: Tensor) -> Tensor:
        peaks = gradient.new_zeros(gradient.shape[1], len(self.program.layers), 2)
        if self._part:
            peaks = self._part.propagate(gradient[..., self._own].contiguous())
        return self._group.reduce(peaks, takes_maximum=True)

    def weight_gradient(self, grids: Tensor) -> Tensor:
        if self._part:
            return self._group.reduce(self._part.weight_gradient(grids).contiguous())
        return self._group.reduce(grids.new_zeros(len(grids), self.program.n_weights))


class Run(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: Pass, *weights: Tensor) -> Tensor:
        ctx.run = run
        ctx.save_for_backward(*weights)
        return run.forward(weights, keeps_tape=True)

    @staticmethod
    @first_order
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # This raises if the weights have changed.
        return None, *ctx.run.backward(gradient.contiguous())


class TorchPass(Pass):
    unconverged: Tensor | None = None  # See `reference.forward`.

    def __init__(self, program: Program, batch: Batch) -> None:
        super().__init__(program, batch)
        self._columns = sent(torch.tensor(program.columns, device="cpu"), batch.X.device)

    def forward(self, weights: Sequence[Tensor], keeps_tape: bool) -> Tensor:
        program, batch = self.program, self.batch
        self._weights = reference.round_weights(program, torch.stack(list(weights)))
        own, n_slots, chunks = (self._weights, batch.constants), len(weights) * program.n_slots, []
        step = max(1, batch.X.shape[1] if keeps_tape else _SLOTS_PER_CHUNK // n_slots)
        for X, noise in zip(batch.X.split(step, 1), batch.noise.split(step, 1), strict=True):
            inputs = X.mT[:, self._columns]
            self._tape = reference.forward(
                program, *own, inputs, noise, batch.dropout, self.unconverged
            )
            chunks.append(torch.cat(self._blocks_of(self._tape)) + 0.0)
        return torch.cat(chunks, 2)

    def propagate(self, gradient: Tensor) -> Tensor:
        program, batch, tape = self.program, self.batch, self._tape
        self._gradients = gradients = torch.zeros_like(tape)
        seeds = gradient.split([n for _, n in batch.blocks])
        for block, seed in zip(self._blocks_of(gradients), seeds, strict=True):
            block.copy_(seed)
        reference.backward(program, self._weights, batch.constants, tape, gradients)
        peaks = gradient.new_zeros(len(tape), len(program.layers), 2)
        for op in program.weighted_ops:
            found = torch.stack([tape[:, op.saved], gradients[:, op.saved]], 1).amax(2)
            peaks[:, op.layer] = torch.maximum(peaks[:, op.layer], found)
        return peaks

    def weight_gradient(self, grids: Tensor) -> Tensor:
        tapes = self._tape, self._gradients
        return reference.weight_gradient(self.program, self.batch.constants, *tapes, grids)

    def _blocks_of(self, tape: Tensor) -> list[Tensor]:
        """Views (slots, members, rows)."""
        return [tape[:, first : first + n].transpose(0, 1) for first, n in self.batch.blocks]
