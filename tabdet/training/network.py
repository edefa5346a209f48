"""The training loop of a TabNet, with or without labels."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact import streams, sums
from tabdet.memory import require_memory
from tabdet.objectives import monitor
from tabdet.objectives.problem import Data, Problem
from tabdet.settings import seed_of
from tabdet.table import quantiles
from tabdet.table.table import Rows
from tabdet.tabnet import settings as defaults
from tabdet.tabnet.batches import Batches, Blend, resampled
from tabdet.tabnet.graph_pass import Graphs
from tabdet.tabnet.network import TabNet
from tabdet.tabnet.program import Program
from tabdet.tabnet.settings import Network
from tabdet.tabnet.weights import Treatment
from tabdet.training.descent import Descent
from tabdet.training.module import TableModule

_ROWS_FOR_IMPORTANCES = 5000


class Regularisation(NamedTuple):
    resampling: float
    blanking: float = 0.0
    mixing: float = 0.0
    sparsity: float = 0.0


class NetworkModule(TableModule[Network]):
    """A step is a batch for every member. What is validated and kept is the moving average of
    the weights, at the end of each epoch."""

    model: TabNet

    def runs_on_kernels(self, device: torch.device) -> bool:
        return super().runs_on_kernels(device) and self._given.arithmetic == "exact"

    def configure_optimizers(self) -> torch.optim.Optimizer:
        treatment = Treatment(*(term.to(self.device) for term in self._treatment))
        metric = self._problem.metric
        self._descent = Descent(
            self.network.weights,
            self.settings,
            treatment,
            self.steps_per_epoch,
            metric is not None and metric.sign < 0,
        )
        return self._descent.optimizer

    def _step(self) -> None:
        active, program = self._active, self.network._program
        rows = self._batches.at(self._n_steps)[active]  # (members, batch size)
        noise = self._batches.noise(self._n_steps, rows, active)
        X, blends = zip(*map(self._training_inputs, active, rows, noise), strict=True)
        results = self.network._run(
            torch.stack(X),
            [(program.outputs, len(self._problem.start)), (program.entropy, 1)],
            {member: self.network.weights[member] for member in active},
            noise,
            float(self.settings.dropout),
            self._team,
            self._graphs,
        )
        self.network.zero_grad()
        self.manual_backward(results, self._gradient(results.detach(), rows, blends))
        self._descent.clip_gradients()
        self.optimizers().step()  # type: ignore[union-attr]
        self._n_steps += 1
        if self._n_steps % self.steps_per_epoch == 0:
            self._close_epoch()
        self._descent.end_step()

    def _close_last_step(self) -> None:
        if self._n_steps % self.steps_per_epoch:
            self._close_epoch()

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            "n_steps": self._n_steps,
            "weights": [weights.detach() for weights in self.network.weights],
            "best": self._best,
            "descent": self._descent.state(),
        }

    @torch.no_grad()
    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._n_steps = state["n_steps"]
        for member, weights in enumerate(self.network.weights):
            weights.copy_(state["weights"][member])
            best = self._best[member].copy_(state["best"][member])
            self._members[member].recall_best(partial(self._raw_of, member, best))
        self._descent.restore(state["descent"])
        for index, progress in enumerate(self._members):
            progress.recall_last(partial(self._raw_of, index, self._descent.average(index)))

    @abstractmethod
    def _watched_inputs(self, member: int, rows: Tensor) -> Tensor: ...

    def _resolve_folds(self, n_rows: int, splits_rows: bool) -> Network:
        return defaults.resolve_folds(self.settings, n_rows)

    def _resolve_columns(self, rows: Rows) -> Network:
        groups = self.settings.grouped_features
        if groups in ("auto", None):
            return self.settings
        groups = self._encoding.schema.find_groups(groups, rows.X)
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
        regularisation: Regularisation,
        device: torch.device,
    ) -> None:
        settings, seed, data = self.settings, seed_of(self.settings), problem.data
        if self._team is not None and settings.arithmetic == "native":
            raise ValueError('arithmetic="native" trains on one worker: its sums are not exact.')
        self._problem = problem
        self._offset = None if problem.offset is None else problem.offset.to(device)
        self.network, self._treatment = network.train().to(device), treatment
        self._regularisation = regularisation
        self._graphs = Graphs() if device.type == "cuda" else None
        network._float32_device = self._float32_device
        self._groups = torch.tensor(network._program.mask_entries, device=device)
        self._is_category = torch.tensor(network._program.n_levels, device=device) > 0
        self._X, self._y = data.joined("values").to(device), problem.y.to(device)
        self._weight = data.table.weight.to(device)
        trains = [fold.train.to(device) for fold in data.folds]
        self._batches = Batches(data.table.keys.to(device), trains, int(settings.batch_size), seed)
        self._best = [weights.detach().clone() for weights in network.weights]
        self._sample = data.table.values[
            data.table.sample(streams.stream(seed, "importances"), _ROWS_FOR_IMPORTANCES)
        ]
        self._n_steps, self.steps_per_epoch = 0, self._batches.per_epoch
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
        raw = self.network._run(X, outputs, {member: weights}, team=self._team)
        return self._with_offset(raw[:, 0], rows)

    def _with_offset(self, raw: Tensor, rows: Tensor) -> Tensor:
        return (raw if self._offset is None else raw + self._offset[:, rows]).contiguous()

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
        shape, rows = rows.shape, rows.flatten()
        objective = self._problem.objective.on(rows)
        raw, y = self._with_offset(results[:-1].flatten(1), rows), self._y[:, rows].contiguous()
        # Adam's epsilon and the penalty both expect a loss of about 1.
        scaled = weight.flatten() * (1 / self._problem.objective.typical_loss)
        gradient = torch.zeros_like(results, memory_format=torch.contiguous_format)
        gradient[:-1] = objective.slopes(raw, y, scaled).unflatten(1, shape)
        if sparsity := self._regularisation.sparsity:
            losses = objective.losses(raw, y, scaled).view(shape)
            penalties = [[abs(sums.scalar_total_over_rows(own)) * sparsity] for own in losses]
            gradient[-1] = weight * weight.new_tensor(penalties)
        return gradient

    @torch.no_grad()
    def _close_epoch(self) -> None:
        for member in self._active:
            average = self._descent.average(member)
            if self._members[member].record(partial(self._raw_of, member, average)):
                self._best[member] = average.clone()
        self._close_iteration()
        if self.settings.scheduler is not None:
            self._history.setdefault("learning_rate", []).append(self._descent.rate)
        self._descent.end_epoch(self._history[self._problem.deciding_score][-1])

    def _best_model(self) -> TabNet:
        model = copy.deepcopy(self.network).cpu()
        model.zero_grad()
        model._float32_device = None
        for weights, best in zip(model.weights, self._best, strict=True):
            weights.detach().copy_(best)
        return model

    def _finish(self) -> tuple[list[int], Tensor]:
        importances = sums.total(self.model.attention(self._sample), 0) * (1 / len(self._sample))
        del self.network, self._X, self._y, self._weight, self._batches, self._sample, self._best
        del self._descent, self._graphs
        return [member.n_best for member in self._members], importances
