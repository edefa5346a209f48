"""How a TabNet takes a training step, with or without labels."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.compiler import use_kernels
from tabdet.learning.chunks import in_chunks, member_chunks
from tabdet.learning.gradient_descent import TrainingData
from tabdet.learning.gradient_settings import UpdateFactors
from tabdet.learning.member_rows import MemberRows
from tabdet.learning.prepare import Hardware
from tabdet.objectives.base import Objective
from tabdet.parallel.row_sums import scalar_total_over_rows, total_over_rows
from tabdet.settings import seed_of
from tabdet.tabnet.augmentation import Mixup, resampled
from tabdet.tabnet.graph_pass import Graphs
from tabdet.tabnet.kernel_pass import free_spare_arrays
from tabdet.tabnet.network import TabNet

ROWS_FOR_IMPORTANCES = 5000
# At full strength from the start, the penalty masks out columns that only matter together.
_STEPS_TO_FULL_SPARSITY = 400


class Regularisation(NamedTuple):
    update_factors: UpdateFactors
    resampling: float
    blanking: float = 0.0
    mixing: float = 0.0
    sparsity: float = 0.0


class TrainableNetwork:
    """See `Trainable`."""

    def __init__(
        self, network: TabNet, data: TrainingData, on: Hardware, regularisation: Regularisation
    ) -> None:
        self.data, (device, self._group, network._float32_device) = data, on
        settings: Any = data.settings
        network.arithmetic, self.dropout = settings.arithmetic, float(settings.dropout)
        if self._group is not None and network.arithmetic == "native":
            raise ValueError('arithmetic="native" trains on one worker: its sums are not exact.')
        self._network, self._start = network.train().to(device), data.problem.start
        self.weights, self._regularisation = network.weights, regularisation
        self._members = list(self.weights)  # Indexing a ParameterList is slow.
        self.update_factors = [regularisation.update_factors] * len(self.weights)
        self._graphs = Graphs() if device.type == "cuda" else None
        self._groups = torch.tensor(network._program.mask_entries, device=device)
        self._is_category = torch.tensor(network._program.n_levels, device=device) > 0
        varying = torch.tensor(data.problem.data.added.varying, dtype=torch.int64)
        self._X = MemberRows(data, varying)

    def forward(self, active: list[int], step: int) -> tuple[Tensor, Tensor]:
        program, batches, own = self._network._program, self.data.batches, self._regularisation
        rows = batches.at(step, active)
        is_random = self.dropout or own.resampling or own.mixing
        noise = batches.noise(step, rows, active) if is_random else rows  # Else nothing reads it.
        chunks = member_chunks(len(active), rows.shape[1] * len(self._groups), rows.device)
        parts = [self._training_inputs(active[at], rows[at], noise[at]) for at in chunks]
        X, *mixing = map(torch.cat, zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
        results = self._network._run(
            X,
            [(program.outputs, len(self._start)), (program.entropy, 1)],
            {member: self._members[member] for member in active},
            noise,
            self.dropout,
            self._group,
            self._graphs,
            reads_entropy=False,
        )
        sparsity = own.sparsity * min(1.0, (step + 1) / _STEPS_TO_FULL_SPARSITY)
        return results, self._gradient(results.detach(), rows, mixing, sparsity)

    def scores(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        width = len(self._groups) + len(self._start)
        return in_chunks(partial(self._chunk_scores, member, weights), rows, width, 1)

    def model(self, weights: Sequence[Tensor], is_constant: Sequence[bool]) -> TabNet:
        free_spare_arrays(self._network._program)
        model = copy.deepcopy(self._network).cpu()
        model.zero_grad()
        model._float32_device = None
        for member, own in enumerate(weights):
            model.weights[member].detach().copy_(own)
            if is_constant[member]:
                model._make_constant(member, self._start)
        return model

    def importances(self, model: TabNet) -> Tensor:
        data, seed = self.data.problem.data, seed_of(self.data.settings)
        rows = data.table.sample(rng.stream(seed, "importances"), ROWS_FOR_IMPORTANCES)
        return total_over_rows(model.attention(data.inputs[rows])) * (1 / len(rows))

    def _chunk_scores(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        return self._outputs(self._X.of([member], rows[None]), member, weights)

    def _outputs(self, X: Tensor, member: int, weights: Tensor) -> Tensor:
        outputs = [(self._network._program.outputs, len(self._start))]
        return self._network._run(X, outputs, {member: weights}, group=self._group)[:, 0]

    def _loss_terms(
        self, scores: Tensor, rows: Tensor, weight: Tensor
    ) -> tuple[Objective, Tensor, Tensor, Tensor]:
        return self.data.loss_terms(scores, rows, weight)

    def _inputs(self, members: list[int], rows: Tensor, noise: Tensor) -> Tensor:
        """(members, rows, columns), for `rows` and `noise` (members, rows)."""
        rate, blanking = self._regularisation.resampling, self._regularisation.blanking
        if not rate:
            return self._X.of(members, rows)
        donors = partial(self.data.batches.random_rows, members)
        return resampled(
            partial(self._X.cells, members), rows, noise, donors, self._groups, rate, blanking
        )

    def _training_inputs(self, members: list[int], rows: Tensor, noise: Tensor) -> list[Tensor]:
        """With mixing, each row's partner and that partner's share follow."""
        X = self._inputs(members, rows, noise)
        if not self._regularisation.mixing:
            return [X]
        donors = partial(self.data.batches.random_rows, members)
        mixup = Mixup.draw(noise, donors, self._regularisation.mixing)
        X = mixup.inputs(X, self._X.of(members, mixup.partners), self._is_category, self._groups)
        return [X, mixup.partners, mixup.shares]

    def _gradient(
        self, results: Tensor, rows: Tensor, mixing: Sequence[Tensor], sparsity: float
    ) -> Tensor:
        """Of each member's mean loss and penalty, for `results` (outputs + 1, members, rows)."""
        each, given = 1 / rows.shape[1], self.data.weight
        if not mixing:
            return self._gradient_towards(results, rows, given[rows] * each, sparsity)
        # A mixed row's loss is its two rows' losses, each by its share.
        partners, shares = mixing
        weight = torch.cat([given[rows] * (1.0 - shares), given[partners] * shares], 1)
        both = self._gradient_towards(
            results.repeat(1, 1, 2), torch.cat([rows, partners], 1), weight * each, sparsity
        )
        return torch.add(*both.chunk(2, 2))

    def _gradient_towards(
        self, results: Tensor, rows: Tensor, weight: Tensor, sparsity: float
    ) -> Tensor:
        objective, *terms = self._loss_terms(results[:-1], rows, weight)
        slopes = objective.slopes(*terms).reshape(-1, *rows.shape)
        if not sparsity:
            return torch.cat([slopes, torch.zeros_like(slopes[:1])])
        losses = objective.losses(*terms).view(rows.shape)
        if use_kernels(losses.device):
            sizes = weight.new_tensor([abs(scalar_total_over_rows(own)) for own in losses])
        else:
            sizes = total_over_rows(losses.T).abs()
        return torch.cat([slopes, weight * (sizes * sparsity)[None, :, None]])
