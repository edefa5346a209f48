"""Losses on watched rows, and each member's decision to stop. Exact sums decide."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import fsum, inf, isnan
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.objectives import metrics
from tabdet.objectives.base import Objective
from tabdet.objectives.problem import Problem
from tabdet.parallel import workers
from tabdet.parallel.row_sums import scalar_total_over_rows, total_over_rows

_WATCHED_TRAINING_ROWS = 2000


class Watched(NamedTuple):
    rows: Tensor
    y: Tensor  # (targets, rows), scaled
    truth: Tensor  # the same, as given
    weight: Tensor
    total_weight: float
    objective: Objective


class Progress:
    """One member's course, in rounds or epochs."""

    def __init__(
        self, problem: Problem, watched: Mapping[str, Watched], patience: int | None, limit: int
    ) -> None:
        self.watched, self._problem, self._limit = watched, problem, limit
        self._patience = patience if patience and problem.data.decider else inf
        self.n_done = self.n_best = 0
        self.is_constant = False
        self.best_score = inf  # lower is better
        self.best_raw = torch.empty(0)  # on the deciding rows
        self.scores: dict[str, float] = {}
        self.best_scores: dict[str, float] = {}
        self.raw: dict[str, Tensor] = {}

    @property
    def is_active(self) -> bool:
        return self.n_done < self._limit and self.n_done - self.n_best < self._patience

    def state(self) -> dict[str, Any]:
        """All but the raw scores, which belong to one worker's rows."""
        names = "n_done", "n_best", "best_score", "scores", "best_scores"
        return {name: getattr(self, name) for name in names}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def recall_best(self, raw_of: Callable[[Tensor], Tensor]) -> None:
        """After `restore`, given the raw scores of the state that was kept."""
        if self.best_scores and (name := self._problem.data.decider):
            self.best_raw = raw_of(self.watched[name].rows).contiguous()

    def recall_last(self, raw_of: Callable[[Tensor], Tensor]) -> None:
        """The same for the latest state, which reports go on using after a member has stopped."""
        if self.scores:
            self.raw = {name: raw_of(own.rows).contiguous() for name, own in self.watched.items()}

    def record_start(self, raw_of: Callable[[Tensor], Tensor]) -> None:
        """The state that a warm start inherits is a candidate too."""
        self.record(raw_of)
        self.n_done = self.n_best = 0

    def record(self, raw_of: Callable[[Tensor], Tensor]) -> bool:
        """Close a round or epoch, and say whether its state is the one to keep.

        `raw_of(rows)` gives the member's raw scores (outputs, rows).
        """
        deciding = inf
        for name, watched in self.watched.items():
            self.raw[name] = raw_of(watched.rows).contiguous()
            score = self._score(name, self.raw[name], self.scores)
            deciding = score if name == self._problem.data.decider else deciding
        if isnan(deciding):
            raise FloatingPointError(f"stopping_metric is NaN on {self._problem.data.decider!r}.")
        self.n_done += 1
        if deciding < self.best_score or self._patience == inf or self.best_score == inf:
            self.n_best, self.best_score, self.best_scores = self.n_done, deciding, {**self.scores}
            self.best_raw = self.raw.get(self._problem.data.decider or "", self.best_raw)
        return self.n_best == self.n_done

    @property
    def is_cut_short(self) -> bool:
        """Whether its limit ended it, and not its patience."""
        return self.n_done >= self._limit and self.n_done - self.n_best < self._patience

    def loses_to_start(self) -> bool:
        """Whether the kept state validates worse than the best constant."""
        name = self._problem.data.decider
        if name is None or not self.best_scores:
            return False
        return self._score(name, self._start_on(name), {}) < self.best_score

    def misses_level(self, raw_of: Callable[[Tensor], Tensor] | None = None) -> bool:
        """Whether these raw scores, or else the best constant, are plainly too high or too low
        on the validation rows."""
        own = self.watched["valid"]
        raw = self._start_on("valid") if raw_of is None else raw_of(own.rows).contiguous()
        slopes = own.objective.slopes(raw, own.y, own.weight).T
        total, squares = total_over_rows(slopes), total_over_rows(slopes * slopes)
        # Over 4 standard errors, and over a tenth of a typical slope.
        least = max(16.0, workers.count(len(slopes)) / 100)
        return bool((total * total > squares * least).any())

    def return_to_start(self) -> None:
        """Keep the best constant instead."""
        self.n_best, self.is_constant = 0, True
        if self.watched and (name := self._problem.data.decider):
            self.rescore(self._start_on(name))

    def rescore(self, raw: Tensor) -> None:
        """After a change to the kept state, which now has these scores on the deciding rows."""
        assert self._problem.data.decider is not None
        self.best_raw, self.best_scores = raw, {**self.best_scores}
        self.best_score = self._score(self._problem.data.decider, raw, self.best_scores)

    def _start_on(self, name: str) -> Tensor:
        problem, rows = self._problem, self.watched[name].rows
        raw = problem.start[:, None].repeat(1, len(rows))
        if problem.offset is not None:
            raw += problem.offset[:, rows.cpu()]
        return raw.to(rows.device)

    def _score(self, name: str, raw: Tensor, scores: dict[str, float]) -> float:
        """Write the loss and the metrics to `scores`, and return the one that decides."""
        problem, watched = self._problem, self.watched[name]
        losses = watched.objective.losses(raw, watched.y, watched.weight)
        score = scalar_total_over_rows(losses) / watched.total_weight
        scores[f"{name}_loss"] = score * problem.loss_unit
        if isnan(score):
            raise FloatingPointError(f"The loss on {name!r} is NaN: training has diverged.")
        predictions = problem.predictions(raw) if problem.reported else raw
        for metric in problem.reported:
            value = metric.score(watched.truth, predictions, watched.weight)
            scores[f"{name}_{metric.name}"] = value
            score = value * metric.sign if metric is problem.metric else score
        return score


class Twin(Progress):
    """A member that trains on all rows, and keeps the round or epoch that another one keeps.

    That other one must record first. It cannot learn a change of level within its validation
    rows, so it may stop too soon for one: a twin that `catches_up` goes on until it has the level.
    """

    def __init__(self, problem: Problem, leader: Progress, catches_up: bool) -> None:
        super().__init__(problem, {}, None, leader._limit)
        self._leader, self._catches_up = leader, catches_up

    @property
    def is_active(self) -> bool:
        is_catching_up = self._leader.n_best < self.n_best == self.n_done < self._limit
        return self.n_done < self._leader.n_done or self._leader.is_active or is_catching_up

    def record(self, raw_of: Callable[[Tensor], Tensor]) -> bool:
        leader, kept_last = self._leader, self.n_best == self.n_done
        self.n_done += 1
        if leader.n_best == self.n_done or (
            self._catches_up and kept_last and leader.misses_level(raw_of)
        ):
            self.n_best = self.n_done
        return self.n_best == self.n_done

    def record_start(self, raw_of: Callable[[Tensor], Tensor]) -> None:
        """The start is no round to count, and the other member scores it."""


def follow(
    problem: Problem,
    limits: Sequence[int],
    patience: int | None,
    device: torch.device,
    *,
    only_decider: bool = False,
    twins_catch_up: bool = False,
) -> list[Progress]:
    """A `Progress` for each member, which may add up to its limit of rounds or epochs."""
    data = problem.data
    if only_decider:
        problem = replace(problem, reported=(problem.metric,) if problem.metric else ())
    weight, truth = data.joined("weight"), data.joined("target").T

    def watch(rows: Tensor) -> Watched:
        parts = rows, problem.y[:, rows].contiguous(), truth[:, rows], weight[rows]
        rows, y, given, own = (part.to(device) for part in parts)
        return Watched(rows, y, given, own, scalar_total_over_rows(own), problem.objective.on(rows))

    shared, start = {}, len(data.table)
    for name, table in data.eval_sets.items():
        if name == data.decider or not only_decider:
            shared[name] = watch(torch.arange(start, start + len(table)))
        start += len(table)
    members = []
    for fold, limit in zip(data.folds[: data.n_members], limits, strict=False):
        own = {}
        if not only_decider:
            size = len(data.table) if problem.couples_rows else _WATCHED_TRAINING_ROWS
            own["train"] = watch(data.table.sample(rng.stream(0, "watched"), size, fold.train))
        if fold.valid is not None:
            own["valid"] = watch(fold.valid.nonzero()[:, 0])
        members.append(Progress(problem, own | shared, patience, limit))
    return members + [Twin(problem, leader, twins_catch_up) for leader in members if data.refits]


def mean_scores(members: Sequence[Progress]) -> dict[str, float]:
    return _means([member.scores for member in members if member.scores])


def final_scores(problem: Problem, members: Sequence[Progress]) -> dict[str, float]:
    """The members' mean loss and metrics on the deciding rows, each at the state that it keeps."""
    name, found = problem.data.decider, []
    if name is None:
        return {}
    for member in [member for member in members if member.best_scores]:
        names = ["loss", *(metric.name for metric in problem.reported)]
        found.append({each: member.best_scores[f"{name}_{each}"] for each in names})
        if problem.target is not None:
            rows, predictions = member.watched[name], problem.predictions(member.best_raw)
            for metric in metrics.usual(problem.target):
                found[-1][metric.name] = metric.score(rows.truth, predictions, rows.weight)
    return _means(found)


def _means(scores: Sequence[dict[str, float]]) -> dict[str, float]:
    names = scores[0] if scores else {}
    return {name: fsum(own[name] for own in scores) / len(scores) for name in names}
