"""TabNet as an `nn.Module`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.exact import sums
from tabdet.exact.compiler import use_kernels
from tabdet.exact.primitives import maximum
from tabdet.objectives.scale import Scale
from tabdet.settings import check, values_of
from tabdet.tabnet import inputs, native
from tabdet.tabnet import weights as layout
from tabdet.tabnet.formulas import Dropout
from tabdet.tabnet.kernel_pass import KernelPass
from tabdet.tabnet.passes import Batch, Run, TorchPass
from tabdet.tabnet.program import Program
from tabdet.tabnet.settings import Architecture

_NATIVE_SLOTS_PER_CHUNK = 2**24


class TabNet(nn.Module):
    """`forward` maps encoded rows (rows, columns) to float64 raw scores (rows, outputs).

    Args:
        n_levels: for each column, its number of categories, or 0 for a number. A category is
            given as the index of its level, and a missing value as NaN.
        n_outputs: raw scores for each row.
        n_members: networks whose scores are averaged. Each has one flat tensor in `weights`.
        arithmetic: "exact", or "native" for stock float32 operations. Only "native" passes
            gradients on to the inputs.
        random_state: the seed of the initial weights.
        **architecture: `n_d`, `n_a`, `n_steps`, `gamma`, `n_shared`, `n_independent`, `mask_type`,
            `numeric_embedding` and `category_embedding`, as for the estimators.
    """

    constants: Tensor  # (members, constants): how inputs and the representation are scaled
    center: Tensor  # (outputs,): a raw score is center + unit * the members' mean output
    unit: Tensor

    def __init__(
        self,
        n_levels: Sequence[int],
        n_outputs: int,
        *,
        n_members: int = 1,
        arithmetic: str = "exact",
        random_state: int = 0,
        **architecture: Any,
    ) -> None:
        super().__init__()
        design = Architecture(**architecture)
        check(design)
        if arithmetic not in ("exact", "native"):
            raise ValueError(f"arithmetic must be 'exact' or 'native', not {arithmetic!r}.")
        self.arithmetic = arithmetic
        self._program = Program([int(n) for n in n_levels], n_outputs, design)
        self.weights = nn.ParameterList(
            layout.initial(self._program, random_state, member) for member in range(n_members)
        )
        constants = inputs.default_constants(self._program)
        self.register_buffer("constants", constants.repeat(n_members, 1))
        self.register_buffer("center", torch.zeros(n_outputs, dtype=torch.float64))
        self.register_buffer("unit", torch.ones(n_outputs, dtype=torch.float64))

    @property
    def structure(self) -> dict[str, Any]:
        """The constructor's arguments, with which `load_state_dict` restores this network."""
        design = self._program.design
        return values_of(design) | {
            "gamma": float(design.gamma),
            "n_levels": list(self._program.n_levels),
            "n_outputs": len(self.center),
            "n_members": len(self.weights),
            "arithmetic": self.arithmetic,
        }

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.structure.items())

    def adapt(self, X: Tensor) -> None:
        """Learn each column's scale, quantiles and rare levels from encoded training rows."""
        self._adapt(self._checked(X).T.numpy(force=True))

    def forward(self, X: Tensor) -> Tensor:
        members = self._evaluate(X, self._program.outputs, len(self.center)).unbind(1)
        mean = sum(members[1:], members[0]).T * (1 / len(members))
        return (self.center + self.unit * mean).contiguous()

    def represent(self, X: Tensor) -> Tensor:
        """(rows, members * n_d): what the output layers see."""
        program = self._program
        return (
            self._evaluate(X, program.representation, program.design.n_d)
            .permute(2, 1, 0)
            .flatten(1)
        )

    @torch.no_grad()
    def attention(self, X: Tensor) -> Tensor:
        """(rows, columns): shares that add up to 1. Steps count by the size of their decision."""
        program, n_columns = self._program, len(self._program.columns)
        blocks = [(start, n_columns) for start in program.masks]
        blocks += [(start, program.design.n_d) for start in program.decisions]
        results = self._run(self._checked(X)[None], blocks)
        masks, decisions = (
            part.unflatten(0, (len(program.masks), -1)).transpose(0, 1).flatten(1, 2)
            for part in results.tensor_split([n_columns * len(program.masks)])
        )  # (columns or n_d, steps * members, rows)
        sizes = sums.total(maximum(decisions, 0.0), 0) + 1e-12
        shares = sums.total(masks * sizes, 1)
        return (shares / sums.total(shares, 0))[np.argsort(program.columns)].T.contiguous()

    def _adapt(self, sample: np.ndarray) -> None:
        self.constants[:] = inputs.learn_constants(self._program, sample)

    @torch.no_grad()
    def _adopt(self, pretrained: TabNet, X: Tensor) -> None:
        """Take over an encoder, and standardise its output on the rows X for a fresh head."""
        program, head = self._program, self._program.layers["head"].start
        for member, weights in enumerate(self.weights):
            weights[:head] = pretrained.weights[member % len(pretrained.weights)][:head]
        self.constants[:] = pretrained.constants[0]
        representations = self._evaluate(X, program.representation, program.design.n_d)
        for constants, representation in zip(
            self.constants, representations.unbind(1), strict=True
        ):
            center, unit = Scale.of(representation.T)
            floor = max(0.1 * unit.max().item(), 1e-6)  # A nearly dead unit is not blown up.
            constants[program.standardising :] = torch.cat(
                [center, maximum(unit, floor).reciprocal()]
            )

    def _evaluate(self, X: Tensor, start: int, count: int) -> Tensor:
        return self._run(self._checked(X)[None], [(start, count)])

    def _checked(self, X: Tensor) -> Tensor:
        n_columns = len(self._program.columns)
        if X.ndim != 2 or X.shape[1] != n_columns:
            raise ValueError(f"X must be (rows, {n_columns}), not {tuple(X.shape)}.")
        if self.constants.dtype != torch.float64:
            raise TypeError(f"A TabNet must stay float64, but was cast to {self.constants.dtype}.")
        if X.requires_grad and torch.is_grad_enabled() and self.arithmetic == "exact":
            raise ValueError('Gradients reach the inputs of a TabNet only if arithmetic="native".')
        return X.double()

    def _run(
        self,
        X: Tensor,
        blocks: Sequence[tuple[int, int]],
        weights: dict[int, Tensor] | None = None,
        noise: Tensor | None = None,
        dropout: float = 0.0,
    ) -> Tensor:
        """(slots, members, rows) for blocks of (first slot, count).

        X is (members or 1, rows, columns). `weights` picks the members, and may stand in for
        their own weights.
        """
        weights = dict(enumerate(self.weights)) if weights is None else weights
        slots = torch.tensor([start + i for start, n in blocks for i in range(n)], device=X.device)
        noise = X.new_zeros(1, X.shape[1], dtype=torch.int64) if noise is None else noise
        batch = Batch(
            X.contiguous(), noise, Dropout.at(dropout), self.constants[list(weights)], slots
        )
        tensors = list(weights.values())
        learns = torch.is_grad_enabled() and any(each.requires_grad for each in (X, *tensors))
        if self.arithmetic == "native":
            step = max(
                1, X.shape[1] if learns else _NATIVE_SLOTS_PER_CHUNK // self._program.n_slots
            )
            chunks = zip(X.split(step, 1), noise.split(step, 1), strict=True)
            parts = [batch._replace(X=rows, noise=words) for rows, words in chunks]
            return torch.cat([native.run(self._program, part, tensors) for part in parts], 2)
        batch = batch._replace(X=batch.X.detach())
        run = (KernelPass if use_kernels(X.device) else TorchPass)(self._program, batch)
        if learns:
            return Run.apply(run, *tensors)
        return run.forward(torch.stack(tensors).detach(), keeps_tape=False)
