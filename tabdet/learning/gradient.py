"""The loop of gradient descent, for a model whose members each have a flat tensor of weights."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from tabdet.learning import early_stopping
from tabdet.learning.batches import Batches
from tabdet.learning.gradient_settings import AnyGradientSettings, UpdateFactors
from tabdet.learning.optimization import Optimization
from tabdet.objectives.base import Objective
from tabdet.objectives.custom import couples_rows
from tabdet.objectives.problem import Problem
from tabdet.settings import seed_of
from tabdet.training.module import TableModule


class GradientModule(TableModule[AnyGradientSettings]):
    """A step is a batch for every member. What is validated and kept is the moving average of
    the weights, at the end of each epoch."""

    _limit_setting = "max_epochs"

    @property
    @abstractmethod
    def _weights(self) -> nn.ParameterList: ...

    @abstractmethod
    def _backward(self, active: list[int], rows: Tensor) -> None:
        """Give the active members their gradients, for `rows` (members, batch size)."""

    @abstractmethod
    def _scores(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        """(outputs, rows): scaled raw scores of watched rows, without any offset."""

    def configure_optimizers(self) -> torch.optim.Optimizer:
        metric = self._problem.metric
        self._descent = Optimization(
            self._weights,
            self.settings,
            self._update_factors,
            self.steps_per_epoch,
            metric is not None and metric.sign < 0,
        )
        return self._descent.optimizer

    def _settings_to_use(self) -> AnyGradientSettings:
        if couples_rows(getattr(self._given, "loss", None)):
            raise ValueError("This loss takes groups, but batches split them up.")
        return super()._settings_to_use()

    def _start_descent(
        self,
        problem: Problem,
        update_factors: Sequence[UpdateFactors],
        device: torch.device,
        *,
        is_trained: bool,
    ) -> None:
        """With `is_trained`, the weights as they are now are a candidate to keep."""
        settings, data = self.settings, problem.data
        self._problem, self._update_factors = problem, update_factors
        self._offset = None if problem.offset is None else problem.offset.to(device)
        self._y, self._weight = problem.y.to(device), data.table.weight.to(device)
        keys, trains = data.table.keys.to(device), [fold.train.to(device) for fold in data.folds]
        self._batches = Batches(keys, trains, int(settings.batch_size), seed_of(settings))
        self._best = [weights.detach().clone() for weights in self._weights]
        self._n_steps, self.steps_per_epoch = 0, self._batches.per_epoch
        self.most_steps = int(settings.max_epochs) * self.steps_per_epoch
        patience = None if settings.patience is None else int(settings.patience)
        self._members = early_stopping.follow(
            problem, [int(settings.max_epochs)] * len(trains), patience, device
        )
        for member, weights in enumerate(self._best if is_trained else []):
            self._members[member].record_start(partial(self._raw_of, member, weights))

    def _step(self) -> None:
        active = self._active
        self._weights.zero_grad()
        self._backward(active, self._batches.at(self._n_steps)[active])
        self._descent.clip_gradients()
        self.optimizers().step()  # type: ignore[union-attr]
        self._n_steps += 1
        if self._n_steps % self.steps_per_epoch == 0:
            self._close_epoch()
        self._descent.end_step()

    def _loss_terms(
        self, scores: Tensor, rows: Tensor, weight: Tensor
    ) -> tuple[Objective, Tensor, Tensor, Tensor]:
        """An objective and its arguments, for `scores` (outputs, members, batch size)."""
        rows, objective = rows.flatten(), self._problem.objective
        raw, y = self._with_offset(scores.flatten(1), rows), self._y[:, rows].contiguous()
        # Adam's epsilon and any penalty expect a loss of about 1.
        return objective.on(rows), raw, y, weight.flatten() * (1 / objective.typical_loss)

    def _raw_of(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        return self._with_offset(self._scores(member, weights, rows), rows)

    def _with_offset(self, raw: Tensor, rows: Tensor) -> Tensor:
        return (raw if self._offset is None else raw + self._offset[:, rows]).contiguous()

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

    def _close_last_step(self) -> None:
        if self._n_steps % self.steps_per_epoch:
            self._close_epoch()

    def _state(self) -> dict[str, Any]:
        return super()._state() | {
            "n_steps": self._n_steps,
            "weights": [weights.detach() for weights in self._weights],
            "best": self._best,
            "descent": self._descent.state(),
        }

    @torch.no_grad()
    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._n_steps = state["n_steps"]
        for member, weights in enumerate(self._weights):
            weights.copy_(state["weights"][member])
            best = self._best[member].copy_(state["best"][member])
            self._members[member].recall_best(partial(self._raw_of, member, best))
        self._descent.restore(state["descent"])
        for index, progress in enumerate(self._members):
            progress.recall_last(partial(self._raw_of, index, self._descent.average(index)))

    def _end_descent(self) -> list[int]:
        """Free the training data, and return the epochs that each member kept."""
        del self._y, self._weight, self._batches, self._best, self._descent, self._update_factors
        return [member.n_best for member in self._members]
