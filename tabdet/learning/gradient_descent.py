"""Gradient descent, for a model whose members each have a flat tensor of weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn

from tabdet.learning import early_stopping
from tabdet.learning.batches import Batches
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.learning.gradient_settings import GradientSettings, UpdateFactors
from tabdet.learning.optimizer import Optimization
from tabdet.objectives.base import Objective
from tabdet.objectives.problem import Problem
from tabdet.objectives.signatures import couples_rows
from tabdet.settings import seed_of


class TrainingData:
    """A problem's batches, targets, weights and offsets, on the training device."""

    def __init__(self, problem: Problem, settings: GradientSettings, device: torch.device) -> None:
        table, trains = problem.data.table, [fold.train.to(device) for fold in problem.data.folds]
        size, seed = int(settings.batch_size), seed_of(settings)
        self.batches = Batches(table.keys.to(device), trains, size, seed)
        self.problem, self.settings, self.device = problem, settings, device
        self._offset = None if problem.offset is None else problem.offset.to(device)
        self._y, self.weight = problem.y.to(device), table.weight.to(device)

    def loss_terms(
        self, scores: Tensor, rows: Tensor, weight: Tensor
    ) -> tuple[Objective, Tensor, Tensor, Tensor]:
        """An objective and its arguments, for `scores` (outputs, members, batch size)."""
        rows, objective = rows.flatten(), self.problem.objective
        raw, y = self.with_offset(scores.flatten(1), rows), self._y.index_select(1, rows)
        # Adam's epsilon and any penalty expect a loss of about 1.
        return objective.on(rows), raw, y, weight.flatten() * (1 / objective.typical_loss)

    def with_offset(self, raw: Tensor, rows: Tensor) -> Tensor:
        return (raw if self._offset is None else raw + self._offset[:, rows]).contiguous()


class Trainable(Protocol):
    """A family's model together with its training rows. Rows are given by their indices."""

    data: TrainingData
    weights: nn.ParameterList  # one for each member
    update_factors: list[UpdateFactors]

    def forward(self, active: list[int], step: int) -> tuple[Tensor, Tensor]:
        """The active members' outputs for a step's batch, and the loss's gradient for those."""

    def scores(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        """(outputs, rows): scaled raw scores, without any offset."""

    def model(self, weights: Sequence[Tensor], is_constant: Sequence[bool]) -> nn.Module:
        """A new module on the CPU. A constant member gives only the starting score."""

    def importances(self, model: Any) -> Tensor: ...


class GradientLearner(EnsembleLearner):
    """A step is a batch for every member. What is validated and kept is the moving average of
    the weights, at the end of each epoch."""

    def __init__(
        self,
        trainable: Trainable,
        incumbents: Sequence[Tensor] = (),
        plateau: early_stopping.Plateau | None = None,
    ) -> None:
        """`incumbents` are trained weights, which a member keeps unless an epoch beats them."""
        self._trainable, self.weights, data = trainable, trainable.weights, trainable.data
        problem, settings, n_epochs = data.problem, data.settings, int(data.settings.max_epochs)
        self.steps_per_epoch = data.batches.per_epoch
        limits = [n_epochs] * len(self.weights)
        members = early_stopping.for_members(
            problem, limits, settings.patience, data.device, plateau=plateau
        )
        super().__init__(problem, settings, members, n_epochs * self.steps_per_epoch)
        self._parameters = list(self.weights)
        self._best = [weights.detach().clone() for weights in incumbents or self.weights]
        for member, weights in enumerate(incumbents):
            members[member].record_start(partial(self._raw_of, member, weights))
        higher_is_better = problem.metric is not None and problem.metric.sign < 0
        self._optimization = Optimization(
            self.weights, settings, trainable.update_factors, self.steps_per_epoch, higher_is_better
        )
        self.optimizer = self._optimization.optimizer
        # Lightning's own versions replace these two, so that its callbacks see them. Neither refers
        # to the learner, so that its memory on a GPU is freed as soon as it is dropped.
        self.backward: Callable[[Tensor, Tensor], Any] = Tensor.backward
        self.step_optimizer: Callable[[], Any] = partial(methodcaller("step"), self.optimizer)

    def step(self) -> None:
        for weights in self._parameters:
            weights.grad = None
        # A GPU's backward pass would run on another thread, where our scatters must sort.
        with torch.autograd.set_multithreading_enabled(False):
            self.backward(*self._trainable.forward(self.active, self.n_steps))
        self._optimization.clip_gradients()
        self.step_optimizer()
        self.n_steps += 1
        if self.n_steps % self.steps_per_epoch == 0:
            self._record()
            self._optimization.end_epoch(self.history[self.problem.deciding_score][-1])
        self._optimization.end_step()

    def result(self) -> nn.Module:
        if self.is_done:
            self.weights.zero_grad()  # This makes room for the model.
        return self._trainable.model(self._best, [member.is_constant for member in self.members])

    def importances(self, model: Any) -> Tensor:
        return self._trainable.importances(model)

    def stopped_copy(self) -> Self:
        stopped = super().stopped_copy()
        stopped._best = [*self._best]
        if self.n_steps % self.steps_per_epoch:  # A part of an epoch counts as one.
            stopped._record()
        return stopped

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "weights": [weights.detach() for weights in self.weights],
            "best": self._best,
            "optimization": self._optimization.state(),
        }

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for member, weights in enumerate(self.weights):
            weights.copy_(state["weights"][member])
            best = self._best[member].copy_(state["best"][member])
            self.members[member].recall_best(partial(self._raw_of, member, best))
        self._optimization.restore(state["optimization"])
        for member, stopper in enumerate(self.members):
            stopper.recall_last(partial(self._raw_of, member, self._optimization.average(member)))

    def _raw_of(self, member: int, weights: Tensor, rows: Tensor) -> Tensor:
        return self._trainable.data.with_offset(self._trainable.scores(member, weights, rows), rows)

    @torch.no_grad()
    def _record(self) -> None:
        for member in self.active:
            average = self._optimization.average(member)
            if self.members[member].record(partial(self._raw_of, member, average)):
                self._best[member] = average.clone()
        super()._record()
        if self.settings.scheduler is not None:
            self.history.setdefault("learning_rate", []).append(self._optimization.rate)


def check_loss_takes_batches(loss: Any) -> None:
    if couples_rows(loss):
        raise ValueError("This loss takes groups, but batches split them up.")
