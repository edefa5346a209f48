"""How a TabNet takes a step, with or without labels."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tabdet.exact import rng, sums
from tabdet.learning.gradient import GradientModule
from tabdet.learning.gradient_settings import UpdateFactors
from tabdet.memory import require_memory
from tabdet.objectives.problem import Data, Problem
from tabdet.parallel.row_sums import scalar_total_over_rows
from tabdet.settings import seed_of
from tabdet.table import quantiles
from tabdet.tabnet import settings as defaults
from tabdet.tabnet.augmentation import Blend, resampled
from tabdet.tabnet.graph_pass import Graphs
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.program import Program
from tabdet.tabnet.settings import Network

_ROWS_FOR_IMPORTANCES = 5000


class Regularisation(NamedTuple):
    resampling: float
    blanking: float = 0.0
    mixing: float = 0.0
    sparsity: float = 0.0


class NetworkModule(GradientModule[Network]):
    model: TabNet

    def runs_on_kernels(self, device: torch.device) -> bool:
        return super().runs_on_kernels(device) and self._given.arithmetic == "exact"

    def _backward(self, active: list[int], rows: Tensor) -> None:
        program, noise = self.network._program, self._batches.noise(self._n_steps, rows, active)
        X, blends = zip(*map(self._training_inputs, active, rows, noise), strict=True)
        results = self.network._run(
            torch.stack(X),
            [(program.outputs, len(self._problem.start)), (program.entropy, 1)],
            {member: self.network.weights[member] for member in active},
            noise,
            float(self.settings.dropout),
            self._group,
            self._graphs,
        )
        self.manual_backward(results, self._gradient(results.detach(), rows, blends))

    @property
    def _weights(self) -> nn.ParameterList:
        return self.network.weights

    @abstractmethod
    def _watched_inputs(self, member: int, rows: Tensor) -> Tensor: ...

    def _resolve_folds(self, n_rows: int, splits_rows: bool) -> Network:
        return defaults.resolve_folds(self.settings, n_rows)

    def _resolve_columns(self, X: Any) -> Network:
        groups = self.settings.grouped_features
        if groups in ("auto", None):
            return self.settings
        groups = self._encoding.schema.find_groups(groups, X)
        return replace(self.settings, grouped_features=groups)

    def _new_network(self, data: Data, n_outputs: int, link: str = "identity") -> TabNet:
        settings = self.settings = defaults.with_architecture(self.settings)
        n_weights = Program(self._encoding.schema.n_levels, n_outputs, settings.design()).n_weights
        require_memory(  # With their gradient and the optimiser's state.
            8 * 12 * n_weights * len(data.folds),
            f"Training {len(data.folds)} network(s) of {n_weights:,} weights",
            "Use fewer columns, categories, members or units.",
        )
        network = TabNet(
            self._encoding.schema.n_levels,
            n_outputs,
            n_members=len(data.folds),
            arithmetic=settings.arithmetic,
            link=link,
            random_state=seed_of(settings),
            **settings.design()._asdict(),
        )
        network._adapt(quantiles.sampled_columns(data.table, seed_of(settings)))
        has_levels = any(self._encoding.schema.n_levels) and data.folds[0].valid is not None
        if has_levels or data.refits or data.table.groups is not None:
            # A validation row must not help its own level, time or group to look familiar.
            for member, fold in enumerate(data.folds[: data.n_members]):
                sample = quantiles.sampled_columns(data.table, seed_of(settings), fold.train)
                network._adapt(sample, member)
        return network

    def _earlier_network(self, data: Data) -> TabNet | None:
        network = self._earlier_module(data)
        if network is not None:
            self.settings = defaults.with_architecture(
                self.settings, network.structure, "warm_start"
            )
            network.arithmetic = self.settings.arithmetic
        return network

    def _start(
        self,
        network: TabNet,
        problem: Problem,
        treatment: UpdateFactors,
        regularisation: Regularisation,
        device: torch.device,
    ) -> None:
        settings, seed, data = self.settings, seed_of(self.settings), problem.data
        if self._group is not None and settings.arithmetic == "native":
            raise ValueError('arithmetic="native" trains on one worker: its sums are not exact.')
        self.network, self._regularisation = network.train().to(device), regularisation
        self._graphs = Graphs() if device.type == "cuda" else None
        network._float32_device = self._float32_device
        self._groups = torch.tensor(network._program.mask_entries, device=device)
        self._is_category = torch.tensor(network._program.n_levels, device=device) > 0
        self._X = data.joined("values").to(device)
        self._sample = data.table.values[
            data.table.sample(rng.stream(seed, "importances"), _ROWS_FOR_IMPORTANCES)
        ]
        update_factors = [treatment] * len(data.folds)
        self._start_descent(problem, update_factors, device, is_trained=self._earlier is not None)

    def _scores(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        outputs = [(self.network._program.outputs, len(self._problem.start))]
        X = self._watched_inputs(member, rows)[None]
        return self.network._run(X, outputs, {member: weights}, group=self._group)[:, 0]

    def _inputs(self, member: int, rows: Tensor, noise: Tensor) -> Tensor:
        rate, blanking = self._regularisation.resampling, self._regularisation.blanking
        if not rate:
            return self._X.index_select(0, rows).double()
        donors = self._batches.rows[member]
        return resampled(self._X, rows, noise, donors, self._groups, rate, blanking)

    def _training_inputs(
        self, member: int, rows: Tensor, noise: Tensor
    ) -> tuple[Tensor, Blend | None]:
        X = self._inputs(member, rows, noise)
        if not self._regularisation.mixing:
            return X, None
        blend = Blend.draw(noise, self._batches.rows[member], self._regularisation.mixing)
        return blend.inputs(X, self._X, self._is_category, self._groups), blend

    def _gradient(self, results: Tensor, rows: Tensor, blends: Sequence[Blend]) -> Tensor:
        """Of each member's mean loss and penalty, for `results` (outputs + 1, members, rows)."""
        each = 1 / rows.shape[1]
        if not self._regularisation.mixing:
            return self._gradient_towards(results, rows, self._weight[rows] * each)
        # A mixed row's loss is its two rows' losses, each by its share.
        partners, shares, _ = map(torch.stack, zip(*blends, strict=True))
        weight = torch.cat(
            [self._weight[rows] * (1.0 - shares), self._weight[partners] * shares], 1
        )
        both = self._gradient_towards(
            results.repeat(1, 1, 2), torch.cat([rows, partners], 1), weight * each
        )
        return torch.add(*both.chunk(2, 2))

    def _gradient_towards(self, results: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
        gradient = torch.zeros_like(results, memory_format=torch.contiguous_format)
        objective, *terms = self._loss_terms(results[:-1], rows, weight)
        gradient[:-1] = objective.slopes(*terms).unflatten(1, rows.shape)
        if sparsity := self._regularisation.sparsity:
            losses = objective.losses(*terms).view(rows.shape)
            penalties = [[abs(scalar_total_over_rows(own)) * sparsity] for own in losses]
            gradient[-1] = weight * weight.new_tensor(penalties)
        return gradient

    def _best_model(self) -> TabNet:
        model = copy.deepcopy(self.network).cpu()
        model.zero_grad()
        model._float32_device = None
        for weights, best in zip(model.weights, self._best, strict=True):
            weights.detach().copy_(best)
        for index in [i for i, member in enumerate(self._members) if member.is_constant]:
            model._make_constant(index, self._problem.start)
        return model

    def _finish(self) -> tuple[list[int], Tensor]:
        importances = sums.total(self.model.attention(self._sample), 0) * (1 / len(self._sample))
        del self.network, self._X, self._sample, self._graphs
        return self._end_descent(), importances
