"""Greedy choice of a blend's weights, on the candidates' scores for held-out rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from tabdet.blend import sampled_shapley
from tabdet.blend.judge import Judge, Shares, weights_of
from tabdet.blend.model import Blend, weighted
from tabdet.exact import sums
from tabdet.learning import early_stopping
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.learning.fitted import Fitted
from tabdet.objectives.problem import Problem
from tabdet.settings import seed_of

_GREEDY_STEPS, _MOST_STEPS = 20, 60


class Trained(NamedTuple):
    """What is kept of a candidate once its learner is done."""

    fitted: Fitted
    entry: dict[str, Any]  # its name, family and resolved settings, as `estimators` takes them
    held_out: list[Tensor]  # by member, (outputs, validation rows): raw scores with any offset

    @classmethod
    def of(cls, learner: EnsembleLearner, fitted: Fitted, entry: dict[str, Any]) -> Self:
        problem, data = learner.problem, learner.problem.data
        members = learner.validating if data.stop_set else []
        held_out = [problem.unscaled(member.best_raw) for member in members]
        if held_out and data.members_share_validation:  # Then the finished model can be judged.
            held_out = [sums.mean_in_order(held_out)] * len(held_out)
        return cls(fitted, entry, held_out)


class Selection(EnsembleLearner):
    """Each greedy step adds a share for the candidate that then makes the best blend.

    The best of those blends fits the noise of the held-out rows too. So each further step moves a
    share from a heavier candidate to a lighter one, as long as those rows cannot tell the result
    from the best. Without any held-out rows, the weights are equal.
    """

    steps_per_epoch = 10
    can_be_constant = False  # Each candidate has seen to that.

    def __init__(
        self, problem: Problem, settings: Any, candidates: Sequence[Trained], device: torch.device
    ) -> None:
        data, self._candidates = problem.data, candidates
        limits = [_MOST_STEPS + 1] * data.n_members  # never reached: the members end together
        members = early_stopping.for_members(problem, limits, None, device)[: data.n_members]
        for member in members:
            member.watched = {n: own for n, own in member.watched.items() if n == data.stop_set}
        has_choice = data.stop_set is not None and len(candidates) > 1
        super().__init__(problem, settings, members, _MOST_STEPS if has_choice else 1)
        self._background = sampled_shapley.background(data, seed_of(settings))
        self._latest: Shares = (0,) * len(candidates)
        self._alone: list[float] = []
        if data.stop_set is not None:
            self._judge = Judge(problem, members, [each.held_out for each in candidates])
            self._alone = list(map(self._judge.score, _with_one_more(self._latest)))
        self._best: Shares = self._latest
        self._chosen: Shares = (1,) * len(candidates)

    @property
    def is_done(self) -> bool:
        return self.is_stopped or self.n_steps >= self.most_steps

    @property
    def notes(self) -> dict[str, Any]:
        unit = self.problem.metric.sign if self.problem.metric else self.problem.loss_unit
        rows = [
            {
                "name": each.entry["name"],
                "score": self._alone[at] * unit if self._alone else None,
                "weight": weights_of(self._chosen)[at],
                "center": each.fitted.origin.get("center"),
            }
            for at, each in enumerate(self._candidates)
        ]
        name = self.problem.deciding_score if self._alone else "score"
        return {"leaderboard": rows, "deciding_score": name}

    def step(self) -> None:
        self.n_steps += 1
        if self.problem.data.stop_set is None:
            return
        if self.n_steps <= _GREEDY_STEPS:
            self._add_a_share()
        else:
            self._even_out()
        for index, member in enumerate(self.members):
            member.record(partial(self._raw_of, index))
        self._record()

    def result(self) -> Blend:
        blend, kept = Blend(link=self.problem.link), self._kept()
        blend.candidates.extend(each.fitted.module for each, _ in kept)
        blend.weights = blend.weights.new_tensor([weight for _, weight in kept])
        blend.center = torch.zeros_like(self.problem.start)
        blend.unit, blend.background = blend.center + 1.0, self._background
        return blend

    def importances(self, model: Blend) -> Tensor:
        return weighted([each.fitted.importances for each, _ in self._kept()], model.weights)

    def n_iter(self, model: Blend) -> list[int]:
        return [self.n_steps] * len(self.members)

    def state_dict(self) -> dict[str, Any]:
        shares = self._latest, self._best, self._chosen
        return super().state_dict() | {"shares": shares, "most_steps": self.most_steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._latest, self._best, self._chosen = state["shares"]
        self.most_steps = state["most_steps"]
        for index, member in enumerate(self.members):
            member.recall_best(partial(self._raw_of, index))
            member.recall_last(partial(self._raw_of, index))

    def _add_a_share(self) -> None:
        forecast = self._judge.forecast
        self._latest = min(_with_one_more(self._latest), key=forecast)
        if not any(self._best) or forecast(self._latest) < forecast(self._best):
            finer = -(-_GREEDY_STEPS // sum(self._latest))  # so that moving a share is a small step
            self._best = self._chosen = tuple(share * finer for share in self._latest)

    def _even_out(self) -> None:
        # A candidate that has hardly learnt anything would only pull the blend to a constant.
        limit = (self._judge.score_of_constant() + min(self._alone)) / 2
        takers = [at for at, score in enumerate(self._alone) if score < limit]
        is_as_good = partial(self._judge.are_alike, self._best)
        if found := next(filter(is_as_good, _more_even(self._chosen, takers)), None):
            self._chosen = found
        else:
            self.most_steps = self.n_steps

    def _kept(self) -> list[tuple[Trained, float]]:
        pairs = zip(self._candidates, weights_of(self._chosen), strict=True)
        return [(each, weight) for each, weight in pairs if weight]

    def _raw_of(self, member: int, rows: Tensor) -> Tensor:
        return self._judge.raw_of(member, self._chosen)


def _with_one_more(shares: Shares) -> list[Shares]:
    places = range(len(shares))
    return [tuple(shares[at] + (at == taker) for at in places) for taker in places]


def _more_even(shares: Shares, takers: Sequence[int]) -> Iterator[Shares]:
    """With one share moved, across the widest gap first."""
    places = range(len(shares))
    for giver, taker in sorted(product(places, takers), key=lambda p: shares[p[1]] - shares[p[0]]):
        if shares[giver] > shares[taker] + 1:
            yield tuple(shares[at] + (at == taker) - (at == giver) for at in places)
