"""The base of every family's learner: it trains a model's members side by side."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from torch import Tensor

from tabdet.learning import early_stopping
from tabdet.learning.early_stopping import EarlyStopper
from tabdet.learning.member_scores import mean_scores
from tabdet.objectives.problem import Problem

MAIN_STAGE = "training"


class EnsembleLearner(ABC):
    """Each member has an `EarlyStopper`, which scores it on its validation rows."""

    stage = MAIN_STAGE  # or what else a learner serves, such as "trials"
    steps_per_epoch = 1
    limit_setting = "max_epochs"  # the setting that limits rounds or epochs
    can_be_constant = True  # whether `result` heeds a member's `is_constant`

    def __init__(
        self, problem: Problem, settings: Any, members: list[EarlyStopper], most_steps: int
    ) -> None:
        """`settings` has no "auto" left."""
        self.problem, self.settings, self.members = problem, settings, members
        self.most_steps, self.n_steps = most_steps, 0
        self.history: dict[str, list[float]] = {}
        self.is_stopped = False  # by the caller, before the members' own stops
        self.should_stop: Callable[[Any], bool] | None = None  # asked after each round or epoch

    @abstractmethod
    def step(self) -> None:
        """Train the `active` members and count the step. `_record` each round or epoch."""

    @abstractmethod
    def result(self) -> Any:
        """A new `nn.Module` on the CPU, with every member at its best state so far."""

    @abstractmethod
    def importances(self, model: Any) -> Tensor:
        """(columns,), for the finished model."""

    def n_iter(self, model: Any) -> list[int]:
        """The rounds or epochs that each member of the finished model has kept."""
        return [member.n_best for member in self.members[-self.problem.data.n_members :]]

    @property
    def notes(self) -> dict[str, Any]:
        """Plain values to keep in `Fitted.origin`."""
        return {}

    @property
    def validating(self) -> list[EarlyStopper]:
        """The members without a forecast's twins, which train on all rows."""
        return self.members[: self.problem.data.n_members]

    @property
    def active(self) -> list[int]:
        return [index for index, member in enumerate(self.members) if member.is_active]

    @property
    def is_done(self) -> bool:
        return self.is_stopped or not any(member.is_active for member in self.members)

    @property
    def headline(self) -> dict[str, float]:
        """The latest value of the score that decides the stop."""
        name = self.problem.deciding_score
        return {name: self.history[name][-1]} if name in self.history else {}

    def release(self) -> None:  # noqa: B027
        """Free what only further steps would need."""

    def stopped_copy(self) -> Self:
        """A copy to finish a model from, while this learner may go on."""
        stopped = copy.copy(self)
        stopped.members = early_stopping.copied(self.members)
        stopped.history = {name: [*scores] for name, scores in self.history.items()}
        return stopped

    def state_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("n_steps", "history", "is_stopped")}
        return {"counts": own, "members": [member.state() for member in self.members]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state["counts"])
        for member, own in zip(self.members, state["members"], strict=True):
            member.restore(own)

    def _record(self) -> None:
        """Add the members' mean scores to the history."""
        for name, score in mean_scores(self.members).items():
            self.history.setdefault(name, []).append(score)
        if self.should_stop is not None and self.should_stop(self):
            self.is_stopped = True
