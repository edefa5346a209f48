"""The optimiser and the scheduler that the settings ask for."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR, ReduceLROnPlateau

from tabdet.exact.elementary import cos_pi
from tabdet.learning.adam import AveragedAdam, Averaging
from tabdet.learning.clipping import clip_each
from tabdet.learning.gradient_settings import GradientSettings, UpdateFactors


class Optimization:
    """All members share one optimiser, and so one learning rate."""

    def __init__(
        self,
        members: nn.ParameterList,
        settings: GradientSettings,
        update_factors: Sequence[UpdateFactors],
        steps_per_epoch: int,
        higher_is_better: bool,
    ) -> None:
        self._members, self._settings = members, settings
        rate, decay = float(settings.learning_rate), float(settings.weight_decay)
        by_member = {
            weights: UpdateFactors._make(term.to(weights.device) for term in own)
            for weights, own in zip(members, update_factors, strict=True)
        }
        self._averaging: AveragedAdam | Averaging
        self.optimizer: torch.optim.Optimizer
        if callable(settings.optimizer):
            if "lr" in getattr(settings.optimizer, "keywords", ()):
                raise ValueError("Give the rate as learning_rate, not as the optimizer's lr.")
            self.optimizer = settings.optimizer(list(members), lr=rate)
            if not isinstance(self.optimizer, torch.optim.Optimizer):
                raise ValueError(f"optimizer returned {self.optimizer!r}, not a torch optimiser.")
            self._averaging = Averaging(self.optimizer, decay, by_member)
        else:
            decoupled = settings.optimizer == "adamw"
            self.optimizer = self._averaging = AveragedAdam(
                by_member, rate, decay, settings.betas, decoupled=decoupled
            )
        self._by_step = settings.scheduler_interval == "step"
        if settings.scheduler == "cosine":
            n_moves = int(settings.max_epochs) * (steps_per_epoch if self._by_step else 1)
            self._scheduler = LambdaLR(self.optimizer, lambda n: 0.5 + 0.5 * cos_pi(n / n_moves))
        else:
            self._scheduler = settings.scheduler and settings.scheduler(self.optimizer)
        if settings.scheduler is not None and not hasattr(self._scheduler, "step"):
            raise ValueError(f"scheduler returned {self._scheduler!r}, not a torch scheduler.")
        if isinstance(self._scheduler, ReduceLROnPlateau):
            if self._by_step:
                raise ValueError('ReduceLROnPlateau needs scheduler_interval="epoch".')
            if (self._scheduler.mode == "max") != higher_is_better:
                warnings.warn(
                    f"ReduceLROnPlateau has mode={self._scheduler.mode!r}, so it lowers the rate "
                    "whenever the score that decides the stop improves.",
                    stacklevel=1,
                )

    @property
    def rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def set_decay(self, weight_decay: float) -> None:
        if isinstance(self._averaging, Averaging):
            self._averaging.weight_decay = weight_decay
        else:
            self.optimizer.param_groups[0]["weight_decay"] = weight_decay

    def average(self, member: int) -> Tensor:
        return self._averaging.average(self._members[member])

    def state(self) -> dict[str, Any]:
        own = self._averaging.state() if isinstance(self._averaging, Averaging) else None
        schedule = self._scheduler and self._scheduler.state_dict()
        state = {"optimizer": self.optimizer.state_dict(), "averaging": own, "scheduler": schedule}
        return apply_to_collection(state, np.generic, np.generic.item)  # as from a search grid

    def restore(self, state: dict[str, Any]) -> None:
        """Once the members have their weights back."""
        self.optimizer.load_state_dict(state["optimizer"])
        if isinstance(self._averaging, Averaging):
            self._averaging.restore(state["averaging"])
        if self._scheduler:
            self._scheduler.load_state_dict(state["scheduler"])

    def clip_gradients(self) -> None:
        if self._settings.max_gradient_norm is not None:
            gradients = [weights.grad for weights in self._members if weights.grad is not None]
            clip_each(gradients, self._settings.max_gradient_norm)

    def end_step(self) -> None:
        if self._by_step:
            self._move()

    def end_epoch(self, score: float) -> None:
        if isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step(score)
        elif not self._by_step:
            self._move()

    def _move(self) -> None:
        # OneCycleLR raises past its end, and users seldom count an epoch's last batch as we do.
        n_moves = getattr(self._scheduler, "last_epoch", 0) + 1
        if self._scheduler and n_moves < getattr(self._scheduler, "total_steps", inf):
            self._scheduler.step()
