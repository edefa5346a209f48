"""TabNet as an `nn.Module`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.compiling import Model
from tabdet.derived.columns import Derived
from tabdet.exact import sums
from tabdet.exact.compiler import use_kernels
from tabdet.exact.primitives import maximum
from tabdet.learning.chunks import in_chunks, member_chunks
from tabdet.objectives.scale import Scale
from tabdet.parallel import threads
from tabdet.parallel.process_group import ProcessGroup
from tabdet.settings import check, one_of, require
from tabdet.tabnet import inputs, native, transfer
from tabdet.tabnet import weights as layout
from tabdet.tabnet.formulas import Dropout
from tabdet.tabnet.graph_pass import Graphs
from tabdet.tabnet.kernel_pass import KernelPass
from tabdet.tabnet.passes import Batch, PassFactory, Run, SharedPass, TorchPass
from tabdet.tabnet.program import Program
from tabdet.tabnet.settings import Architecture

_NATIVE_SLOTS_PER_CHUNK = 2**24


class TabNet(Model):
    """TabNet as a `torch.nn.Module`, to train in your own loop.

    Calling it maps encoded rows of shape (n_rows, n_columns) to float64 raw scores of shape
    (n_rows, n_outputs). In encoded rows, a category is the index of its level and a missing value
    is NaN. It is also the `module_` of a TabNet estimator.

    Parameters
    ----------
    n_levels : list of int
        Each column's number of categories, or 0 for a number.
    n_outputs : int
        The raw scores for each row.
    n_members : int, default=1
        The networks whose scores are averaged. Each has one flat tensor in `weights`.
    arithmetic : {"exact", "native"}, default="exact"
        "native" uses torch's ordinary float32 operations, whose results may differ between
        machines. Only "native" passes gradients on to the inputs.
    link : {"identity", "log"}, default="identity"
        "log" says that the raw scores are the logarithms of predictions.
    random_state : int, default=0
        The seed of the initial weights.
    **architecture
        `n_d`, `n_a`, `n_steps`, `gamma`, `n_shared`, `n_independent`, `mask_type`,
        `numeric_embedding`, `category_embedding` and `grouped_features` (by position), as for
        `TabNetClassifier`.

    Examples
    --------
    >>> import tabdet, torch
    >>> X = torch.tensor([[0.5, 0], [1.5, 2], [torch.nan, 1]])  # a number and a category
    >>> network = tabdet.nn.TabNet([0, 3], n_outputs=1, n_d=8)
    >>> network.adapt(X)
    >>> network(X).shape
    torch.Size([3, 1])
    """

    constants: Tensor  # (members, constants): how inputs and the representation are scaled
    center: Tensor  # (outputs,): a raw score is center + unit * the members' mean output
    unit: Tensor
    _float32_device: torch.device | None = None  # where native passes run, if it has no float64

    def __init__(
        self,
        n_levels: Sequence[int],
        n_outputs: int,
        *,
        n_members: int = 1,
        arithmetic: str = "exact",
        link: str = "identity",
        random_state: int = 0,
        _sources: Sequence[Sequence[int]] = (),
        **architecture: Any,
    ) -> None:
        super().__init__()
        given = Architecture(**architecture)
        check(given)
        require("arithmetic", arithmetic, one_of("exact", "native"))
        self.arithmetic, self.link = arithmetic, link
        self._program = Program([int(n) for n in n_levels], n_outputs, given.design(), _sources)
        self.derived = Derived()
        self.weights = nn.ParameterList(
            layout.initial(self._program, random_state, member) for member in range(n_members)
        )
        constants = inputs.default_constants(self._program)
        self.register_buffer("constants", constants.repeat(n_members, 1))
        self.register_buffer("center", torch.zeros(n_outputs, dtype=torch.float64))
        self.register_buffer("unit", torch.ones(n_outputs, dtype=torch.float64))

    @property
    def structure(self) -> dict[str, Any]:
        """dict: The constructor's arguments, with which `load_state_dict` restores this network."""
        return self._program.design._asdict() | {
            "n_levels": list(self._program.n_levels),
            "n_outputs": len(self.center),
            "n_members": len(self.weights),
            "arithmetic": self.arithmetic,
            "link": self.link,
            **({"_sources": self._program.sources} if self._program.sources else {}),
        }

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.structure.items())

    def adapt(self, X: Tensor) -> None:
        """Learn each column's scale, quantiles and rare levels. Call it once, before training.

        Parameters
        ----------
        X : Tensor of shape (n_rows, n_columns)
            Encoded training rows.
        """
        self._adapt(self._checked(X).double().T.numpy(force=True))

    def represent(self, X: Tensor) -> Tensor:
        """Compute the learnt representation of each row, which the output layers see.

        Parameters
        ----------
        X : Tensor of shape (n_rows, n_columns)
            Encoded rows.

        Returns
        -------
        Tensor of shape (n_rows, n_members * n_d)
            The representations of all members, side by side.
        """
        results = self._evaluate(X, self._program.representation, self._program.design.n_d)
        return results.permute(2, 1, 0).flatten(1)

    @torch.no_grad()
    def masks(self, X: Tensor) -> Tensor:
        """Say which columns each decision step looks at, for each row.

        Parameters
        ----------
        X : Tensor of shape (n_rows, n_columns)
            Encoded rows.

        Returns
        -------
        Tensor of shape (n_rows, n_steps, n_columns)
            The members' mean mask at each step.
        """
        return self._in_chunks(self._masks, X, len(self._program.masks) * self._program.mask_size)

    @torch.no_grad()
    def attention(self, X: Tensor) -> Tensor:
        """Say how much attention the network pays to each column, for each row.

        Parameters
        ----------
        X : Tensor of shape (n_rows, n_columns)
            Encoded rows.

        Returns
        -------
        Tensor of shape (n_rows, n_columns)
            Shares that add up to 1 in each row. Steps count by the size of their decision.
        """
        program = self._program
        n_results = len(program.masks) * (program.mask_size + program.design.n_d)
        return self._in_chunks(self._attention, X, n_results)

    def _raw_scores(self, X: Tensor) -> Tensor:
        def scores(rows: Tensor) -> Tensor:
            outputs = self._run(rows[None], [(self._program.outputs, len(self.center))])
            return self._combine(outputs.unbind(1))

        return self._in_chunks(scores, X, len(self.center))

    def _in_chunks(self, function: Callable[[Tensor], Tensor], X: Tensor, n_results: int) -> Tensor:
        """So that X is never copied whole. A gradient's grids come from all rows at once."""
        X = self._checked(X)
        if torch.is_grad_enabled():
            return function(X)
        width = X.shape[1] + len(self.constants) * n_results
        return in_chunks(function, X, -(-width // threads.available()), 0)

    def _masks(self, X: Tensor) -> Tensor:
        starts, size = self._program.masks, self._program.mask_size
        members = self._run(X[None], [(start, size) for start in starts]).unbind(1)
        return self._by_column(sums.mean_in_order(members).T.unflatten(1, (len(starts), size)))

    def _attention(self, X: Tensor) -> Tensor:
        program = self._program
        blocks = [(start, program.mask_size) for start in program.masks]
        blocks += [(start, program.design.n_d) for start in program.decisions]
        results = self._run(X[None], blocks)
        masks, decisions = (
            part.unflatten(0, (len(program.masks), -1)).transpose(0, 1).flatten(1, 2)
            for part in results.tensor_split([program.mask_size * len(program.masks)])
        )  # (mask entries or n_d, steps * members, rows)
        sizes = sums.total(maximum(decisions, 0.0), 0) + 1e-12
        shares = sums.total(masks * sizes, 1)
        return self._by_column((shares / sums.total(shares, 0)).T)

    def _combine(self, members: Sequence[Tensor]) -> Tensor:
        """Each member's outputs are (outputs, rows)."""
        return (self.center + self.unit * sums.mean_in_order(members).T).contiguous()

    def _by_column(self, shares: Tensor) -> Tensor:
        """From mask entries to columns, along the last axis. A group's share is split evenly."""
        program = self._program
        entries = torch.tensor(program.mask_entries[: program.n_inputs], device=shares.device)
        result = shares[..., entries] / entries.bincount()[entries].double()
        for entry, columns in zip(
            program.mask_entries[program.n_inputs :], program.sources, strict=True
        ):
            if len(columns) > 1:
                result[..., columns] += shares[..., entry, None] * (1 / len(columns))
        return result.contiguous()

    def _adapt(self, columns: Iterable[np.ndarray], member: int | slice = slice(None)) -> None:
        self.constants[member] = inputs.learn_constants(self._program, columns)

    def _of_members(self, members: Sequence[int]) -> TabNet:
        """A network of these members alone, in which one may come several times."""
        result = copy.deepcopy(self)
        result.weights = nn.ParameterList(self.weights[m].detach().clone() for m in members)
        result.constants = self.constants[list(members)]
        return result

    def _make_constant(self, member: int, start: Tensor) -> None:
        head, weights = self._program.layers["head"], self.weights[member].detach()
        weights[head.start : head.bias], weights[head.bias :] = 0.0, start

    def _start_outputs_at(self, start: Tensor) -> None:
        for weights in self.weights:
            weights.detach()[self._program.layers["head"].bias :] = start

    @torch.no_grad()
    def _adopt(self, pretrained: TabNet, X: Tensor, added: range = range(0)) -> None:
        """Copy a pretrained encoder, which lacks the `added` columns, and standardise its output
        on the rows X for a fresh head."""
        program = self._program
        to_weights, to_constants = transfer.places(pretrained._program, program, added)
        for member, weights in enumerate(self.weights):
            own = pretrained.weights[member % len(pretrained.weights)]
            weights[to_weights] = own[: len(to_weights)]
        self.constants[:, to_constants] = pretrained.constants[0]
        representations = self._evaluate(X, program.representation, program.design.n_d)
        for member, constants in enumerate(self.constants):
            center, unit = Scale.of(representations[:, member].T)
            floor = max(0.1 * unit.max().item(), 1e-6)  # A nearly dead unit is not blown up.
            scale = maximum(unit, floor).reciprocal()
            constants[program.standardising :] = torch.cat([center, scale])

    def _evaluate(self, X: Tensor, start: int, count: int) -> Tensor:
        return self._run(self._checked(X)[None], [(start, count)])

    def _checked(self, X: Tensor) -> Tensor:
        X, n_columns = self.derived(X), len(self._program.columns)
        if X.ndim != 2 or X.shape[1] != n_columns:
            raise ValueError(f"X must be (rows, {n_columns}), not {tuple(X.shape)}.")
        if self.constants.dtype != torch.float64:
            raise TypeError(f"A TabNet must stay float64, but was cast to {self.constants.dtype}.")
        if X.requires_grad and torch.is_grad_enabled() and self.arithmetic == "exact":
            raise ValueError('Gradients reach the inputs of a TabNet only if arithmetic="native".')
        return X

    def _run(
        self,
        X: Tensor,
        blocks: Sequence[tuple[int, int]],
        weights: dict[int, Tensor] | None = None,
        noise: Tensor | None = None,
        dropout: float = 0.0,
        group: ProcessGroup | None = None,
        graphs: Graphs | None = None,
        reads_entropy: bool = True,
    ) -> Tensor:
        """(slots, members, rows) for blocks of (first slot, count).

        X is (members or 1, rows, columns). `weights` picks the members, and may stand in for
        their own weights. The workers of a `group` must all be given the same rows.
        """
        weights = dict(enumerate(self.weights)) if weights is None else weights
        noise = X.new_zeros(1, X.shape[1], dtype=torch.int64) if noise is None else noise
        constants = torch.stack([self.constants[member] for member in weights])
        batch = Batch(
            X.double().contiguous(), noise, Dropout.at(dropout), constants, blocks, reads_entropy
        )
        tensors, program = list(weights.values()), self._program
        has_kernels = self.arithmetic == "exact" and use_kernels(X.device)
        if has_kernels or graphs or group:
            return self._results(batch, tensors, KernelPass if has_kernels else graphs, group)
        # Members share operations only while that leaves the operands small enough for a cache.
        width = max(program.n_embedded, 2 * (program.design.n_d + program.design.n_a))
        chunks = member_chunks(len(tensors), X.shape[1] * width, self._float32_device or X.device)
        return torch.cat([self._results(batch.of(at), tensors[at]) for at in chunks], 1)

    def _results(
        self,
        batch: Batch,
        weights: list[Tensor],
        kind: PassFactory | None = None,
        group: ProcessGroup | None = None,
    ) -> Tensor:
        X, program = batch.X, self._program
        learns = torch.is_grad_enabled() and any(each.requires_grad for each in (X, *weights))
        if self.arithmetic == "native":
            device, n_slots = self._float32_device or X.device, len(weights) * program.n_slots
            step = max(1, X.shape[1] if learns else _NATIVE_SLOTS_PER_CHUNK // n_slots)
            chunks = zip(X.split(step, 1), batch.noise.split(step, 1), strict=True)
            parts = [batch._replace(X=rows, noise=words) for rows, words in chunks]
            return torch.cat([native.run(program, part, weights, device) for part in parts], 2)
        batch, kind = batch._replace(X=X.detach()), kind or TorchPass
        run = SharedPass(kind, program, batch, group) if group else kind(program, batch)
        if learns:
            return Run.apply(run, *weights)
        return run.forward([each.detach() for each in weights], keeps_tape=False)
