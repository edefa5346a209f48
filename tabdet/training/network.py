"""The training loop of a TabNet, with or without labels."""

from __future__ import annotations

import copy
from abc import abstractmethod
from functools import partial

import torch
from torch import Tensor

from tabdet.exact import streams, sums, threads
from tabdet.objectives import monitor
from tabdet.objectives.problem import Data, Problem
from tabdet.settings import seed_of, values_of
from tabdet.table import quantiles
from tabdet.tabnet import settings as defaults
from tabdet.tabnet.batches import Batches, resampled
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.settings import Architecture, Network
from tabdet.tabnet.weights import Treatment
from tabdet.training.module import TableModule
from tabdet.training.optimizer import AveragedAdamW

_ROWS_FOR_IMPORTANCES = 5000


class NetworkModule(TableModule[Network]):
    """A step is a batch for every member. What is validated and kept is the moving average of
    the weights, at the end of each epoch."""

    model: TabNet

    def runs_on_kernels(self, device: torch.device) -> bool:
        return super().runs_on_kernels(device) and self._given.arithmetic == "exact"

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate, terms = float(self.settings.learning_rate), self._treatment
        return AveragedAdamW(
            self.network.weights,
            rate,
            float(self.settings.weight_decay),
            *(term.to(self.device) for term in terms),
        )

    def training_step(self, batch: int, batch_idx: int) -> None:
        threads.stop_if_abandoned()
        active, program = self._active, self.network._program
        rows = self._batches.at(self._step)[active]  # (members, batch size)
        noise = self._batches.noise(self._step, rows, active)
        X = torch.stack([self._inputs(*each) for each in zip(active, rows, noise, strict=True)])
        results = self.network._run(
            X,
            [(program.outputs, len(self._problem.start)), (program.entropy, 1)],
            {member: self.network.weights[member] for member in active},
            noise,
            float(self.settings.dropout),
        )
        optimizer = self.optimizers()
        self.network.zero_grad()
        self.manual_backward(results, self._gradient(results.detach(), rows))
        optimizer.step()  # type: ignore[union-attr]
        self._step += 1
        if self._step % self.steps_per_epoch == 0:
            self._close_epoch()

    def on_train_end(self) -> None:
        if self._step % self.steps_per_epoch:  # The trainer stopped within an epoch.
            self._close_epoch()
        super().on_train_end()

    @abstractmethod
    def _watched_inputs(self, member: int, rows: Tensor) -> Tensor: ...

    def _resolve_folds(self, n_rows: int, splits_rows: bool) -> Network:
        return defaults.resolve_folds(self.settings, n_rows)

    def _new_network(self, data: Data, n_outputs: int) -> TabNet:
        settings, seed = self.settings, seed_of(self.settings)
        network = TabNet(
            self._encoding.schema.n_levels,
            n_outputs,
            n_members=len(data.folds),
            arithmetic=settings.arithmetic,
            random_state=seed,
            **values_of(settings, Architecture),
        )
        network._adapt(quantiles.sampled_columns(data.table, seed))
        return network

    def _earlier_network(self) -> TabNet | None:
        network = self._earlier_module()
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
        treatment: Treatment,
        device: torch.device,
        *,
        resampling: float,
        sparsity: float,
    ) -> None:
        settings, seed, data = self.settings, seed_of(self.settings), problem.data
        self._problem = problem
        self._offset = None if problem.offset is None else problem.offset.to(device)
        self.network, self._treatment = network.train().to(device), treatment
        self._resampling, self._sparsity = resampling, sparsity
        self._X, self._y = data.joined("values").to(device), problem.y.to(device)
        self._weight = data.table.weight.to(device)
        trains = [fold.train.to(device) for fold in data.folds]
        self._batches = Batches(data.table.keys.to(device), trains, int(settings.batch_size), seed)
        self._best = [weights.detach().clone() for weights in network.weights]
        self._sample = data.table.values[
            data.table.sample(streams.stream(seed, "importances"), _ROWS_FOR_IMPORTANCES)
        ]
        self._step, self.steps_per_epoch = 0, self._batches.per_epoch
        self.most_steps = int(settings.max_epochs) * self.steps_per_epoch
        patience = None if settings.patience is None else int(settings.patience)
        self._members = monitor.follow(
            problem, [int(settings.max_epochs)] * len(trains), patience, device
        )
        for member, weights in enumerate(self._best if self._earlier else []):
            self._members[member].record_start(partial(self._raw_of, member, weights))

    def _raw_of(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        outputs = [(self.network._program.outputs, len(self._problem.start))]
        X = self._watched_inputs(member, rows)[None]
        return self._with_offset(self.network._run(X, outputs, {member: weights})[:, 0], rows)

    def _with_offset(self, raw: Tensor, rows: Tensor) -> Tensor:
        return (raw if self._offset is None else raw + self._offset[:, rows]).contiguous()

    def _inputs(self, member: int, rows: Tensor, noise: Tensor) -> Tensor:
        if not self._resampling:
            return self._X.index_select(0, rows).double()
        return resampled(
            self._X, rows, noise, self._batches.rows[member], self._resampling
        ).double()

    def _gradient(self, results: Tensor, rows: Tensor) -> Tensor:
        """Of each member's mean loss and penalty, for `results` (outputs + 1, members, rows)."""
        objective, (n_members, n_rows) = self._problem.objective, rows.shape
        rows = rows.flatten()
        raw = self._with_offset(results[:-1].flatten(1), rows)
        y, weight = self._y[:, rows].contiguous(), self._weight[rows] * (1 / n_rows)
        derivatives = raw.new_empty((2, *raw.shape), dtype=torch.float32)
        objective.fill_derivatives(raw, y, weight, derivatives)
        gradient = torch.zeros_like(results, memory_format=torch.contiguous_format)
        gradient[:-1] = derivatives[0].view(-1, n_members, n_rows)
        if self._sparsity:
            losses = objective.losses(raw, y, weight).view(n_members, n_rows)
            penalties = [[sums.scalar_total_over_rows(own) * self._sparsity] for own in losses]
            gradient[-1] = weight.view(n_members, n_rows) * weight.new_tensor(penalties)
        return gradient

    @torch.no_grad()
    def _close_epoch(self) -> None:
        (optimizer,) = self.trainer.optimizers
        assert isinstance(optimizer, AveragedAdamW)
        for member in self._active:
            average = optimizer.average(self.network.weights[member])
            if self._members[member].record(partial(self._raw_of, member, average)):
                self._best[member] = average.clone()
        self._close_iteration()

    def _best_model(self) -> TabNet:
        model = copy.deepcopy(self.network).cpu()
        model.zero_grad()
        for weights, best in zip(model.weights, self._best, strict=True):
            weights.detach().copy_(best)
        return model

    def _finish(self) -> tuple[list[int], Tensor]:
        importances = sums.total(self.model.attention(self._sample), 0) * (1 / len(self._sample))
        del self.network, self._X, self._y, self._weight, self._batches, self._sample, self._best
        return [member.n_best for member in self._members], importances
