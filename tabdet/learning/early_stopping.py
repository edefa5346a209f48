"""Losses on watched rows, and each member's decision to stop. Exact sums decide."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import inf, isnan
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.transfers import sent
from tabdet.learning.task_stops import TaskStops
from tabdet.objectives import gaps
from tabdet.objectives.base import Objective
from tabdet.objectives.metrics import Metric, Score
from tabdet.objectives.problem import Problem
from tabdet.objectives.truth import Truth
from tabdet.parallel import workers
from tabdet.parallel.row_sums import scalar_total_over_rows, total_over_rows
from tabdet.table.table import Table

WATCHED_TRAINING_ROWS = 2000


class Watched(NamedTuple):
    """Rows on which a member is scored after each round or epoch."""

    rows: Tensor
    y: Tensor  # (targets, rows), scaled
    score: Callable[[Metric], Score]  # a metric of these rows
    weight: Tensor
    total_weight: float
    objective: Objective


# By the name of watched rows: a member's raw scores for them, and the total of their losses.
Scored = Mapping[str, tuple[Tensor, float]]


class Plateau(NamedTuple):
    """Stops a member whose validation loss has not fallen by the share `tol` for `n_rounds`
    rounds or epochs, nor for a quarter of those before. The starting state does not count."""

    tol: float
    n_rounds: int


class EarlyStopper:
    """One member's scores and early stopping. It counts rounds or epochs."""

    def __init__(
        self,
        problem: Problem,
        watched: Mapping[str, Watched],
        patience: int | None,
        limit: int,
        plateau: Plateau | None = None,
    ) -> None:
        self.watched, self._problem, self._limit = watched, problem, limit
        self._stop_set = problem.data.stop_set or ""  # the name of the deciding rows
        self._patience = patience if patience and self._stop_set else inf
        self._plateau = plateau if self._patience < inf else None
        self._loss_to_beat, self._plateau_end = inf, inf
        self.n_done = self.n_best = 0
        self.is_constant = self._has_improved = False
        self.best_score = inf  # lower is better
        self.lowest_loss = inf  # on the deciding rows, and scaled so that it cannot overflow
        self.best_raw = torch.empty(0)  # on the deciding rows
        self.scores: dict[str, float] = {}
        self.best_scores: dict[str, float] = {}
        self.raw: dict[str, Tensor] = {}
        self._by_task: TaskStops | None = None

    def stop_tasks_apart(self) -> None:
        """For a learner that can take back one task's rounds. Call it before any `record`."""
        self._by_task = TaskStops.of(self._problem) if self._patience < inf else None

    def n_best_by_score(self) -> list[int]:
        if self._by_task is None:
            return [self.n_best] * len(self._problem.start)
        return [min(self.n_best, each) for each in self._by_task.by_score()]

    def open_scores(self) -> list[bool]:
        """For each raw score, whether another round could be kept."""
        by_score = self.n_best_by_score()
        return [self._by_task is None or self.n_done < each + self._patience for each in by_score]

    @property
    def is_active(self) -> bool:
        return self.n_done < self._limit and self._has_patience

    @property
    def _has_patience(self) -> bool:
        return self.n_done < min(self.n_best + self._patience, self._plateau_end)

    def state(self) -> dict[str, Any]:
        """All but the raw scores, which belong to one worker's rows."""
        names = "n_done", "n_best", "best_score", "lowest_loss", "scores", "best_scores"
        private = "_loss_to_beat", "_plateau_end", "_has_improved"
        state = {name: getattr(self, name) for name in (*names, *private)}
        return state | ({"_by_task": list(self._by_task)} if self._by_task else {})

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._by_task = self._by_task and TaskStops(*self._by_task)

    def recall_best(self, raw_of: Callable[[Tensor], Tensor]) -> None:
        """After `restore`, compute the raw scores of the best state again."""
        if self.best_scores and self._stop_set:
            self.best_raw = raw_of(self.watched[self._stop_set].rows).contiguous()

    def recall_last(self, raw_of: Callable[[Tensor], Tensor]) -> None:
        """Likewise for the latest state, which is still logged after a member has stopped."""
        if self.scores:
            self.raw = {name: raw_of(own.rows).contiguous() for name, own in self.watched.items()}

    def record_start(self, raw_of: Callable[[Tensor], Tensor]) -> None:
        """Score the state that training starts from, so that it is kept unless beaten."""
        self.record(raw_of)
        self.n_done = self.n_best = 0
        self._loss_to_beat = self._plateau_end = inf
        if self._by_task:
            self._by_task = self._by_task._replace(n_best=[0] * len(self._by_task.n_best))

    def record(self, raw_of: Callable[[Tensor], Tensor], scored: Scored | None = None) -> bool:
        """Close a round or epoch, and say whether its state is the one to keep.

        `raw_of(rows)` gives the member's raw scores (outputs, rows), unless `scored` has them.
        """
        deciding = loss = inf
        self.raw, self.scores = {}, {}  # New ones, as a copy may share the last.
        for name, watched in self.watched.items():
            raw, total = scored[name] if scored else (raw_of(watched.rows).contiguous(), None)
            self.raw[name], both = raw, self._score(name, raw, self.scores, total)
            if name == self._stop_set:
                deciding, loss = both
        if isnan(deciding):
            raise FloatingPointError(f"stopping_metric is NaN on {self._stop_set!r}.")
        self.n_done += 1
        self._has_improved |= deciding < self.best_score < inf
        # F1 stays at 0 until a rare class is first predicted. Until then, the loss shows progress.
        is_on_the_way = not self._has_improved and loss < self.lowest_loss
        is_better = deciding < self.best_score or (deciding == self.best_score and is_on_the_way)
        self.lowest_loss = min(self.lowest_loss, loss)
        if self._plateau and loss < self._loss_to_beat:
            self._loss_to_beat = loss - self._plateau.tol * abs(loss)
            self._plateau_end = self.n_done + max(self._plateau.n_rounds, self.n_done // 4)
        if self._by_task:
            self._keep_best_of_each_task(self._by_task)
        elif is_better or self._patience == inf or self.best_score == inf:
            self.n_best, self.best_score, self.best_scores = self.n_done, deciding, {**self.scores}
            self.best_raw = self.raw.get(self._stop_set, self.best_raw)
            if scored:  # A view would keep all members' scores alive.
                self.best_raw = self.best_raw.clone(memory_format=torch.contiguous_format)
        return self.n_best == self.n_done

    def _keep_best_of_each_task(self, before: TaskStops) -> None:
        own, raw = self.watched[self._stop_set], self.raw[self._stop_set].contiguous()
        losses = torch.stack(own.objective.losses_by_task(raw, own.y, own.weight), 1)
        self._by_task = before.after(self.n_done, total_over_rows(losses).tolist())
        is_best = torch.tensor(self._by_task.by_score()) == self.n_done
        if is_best.any():
            kept = self.best_raw if self.best_scores else raw
            self.n_best, self.best_scores = self.n_done, self.scores
            self.rescore(torch.where(sent(is_best, raw.device)[:, None], raw, kept))

    @property
    def is_cut_short(self) -> bool:
        """Whether its limit ended it, and not its patience."""
        return self.n_done >= self._limit and self._has_patience

    def score_of(self, raw: Tensor) -> float:
        """The deciding score, where lower is better, of raw scores for the deciding rows."""
        return self._score(self._stop_set, raw, {})[0]

    def score_of_start(self) -> float:
        """That of the best constant."""
        return self.score_of(self._start_on(self._stop_set))

    def losses_of(self, raw: Tensor) -> Tensor:
        """(rows,): each deciding row's weighted loss."""
        own = self.watched[self._stop_set]
        return own.objective.losses(raw, own.y, own.weight)

    def loses_to_start(self) -> bool:
        """Whether the kept state validates worse than the best constant."""
        is_judged = self._problem.data.stop_set is not None and bool(self.best_scores)
        return is_judged and self.score_of_start() < self.best_score

    def loss_of_start(self, name: str) -> float:
        """The best constant's scaled loss on the watched rows that have this name."""
        return self._score(name, self._start_on(name), {})[1]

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
        if self.watched and self._stop_set:
            self.rescore(self._start_on(self._stop_set))

    def rescore(self, raw: Tensor) -> None:
        """After a change to the kept state, which now has these scores on the deciding rows."""
        self.best_raw, self.best_scores = raw, {**self.best_scores}
        self.best_score = self._score(self._stop_set, raw, self.best_scores)[0]

    def metrics_of(self, raw: Tensor, name: str, metrics: Sequence[Metric]) -> dict[str, float]:
        """For raw scores of the watched rows that have this name."""
        rows, predictions = self.watched[name], self._problem.predictions(raw) if metrics else raw
        return {each.name: rows.score(each)(predictions) for each in metrics}

    def _start_on(self, name: str) -> Tensor:
        problem, rows = self._problem, self.watched[name].rows
        raw = problem.start[:, None].repeat(1, len(rows))
        if problem.offset is not None:
            raw += problem.offset[:, rows.cpu()]
        return raw.to(rows.device)

    def _score(
        self, name: str, raw: Tensor, scores: dict[str, float], total: float | None = None
    ) -> tuple[float, float]:
        """Write the loss and the metrics to `scores`. Return what decides, and the scaled loss."""
        problem, watched = self._problem, self.watched[name]
        if total is None:
            total = scalar_total_over_rows(watched.objective.losses(raw, watched.y, watched.weight))
        score = total / watched.total_weight
        scores[f"{name}_loss"] = score * problem.loss_unit
        if isnan(score):
            raise FloatingPointError(f"The loss on {name!r} is NaN: training has diverged.")
        if not problem.reported:
            return score, score
        values = self.metrics_of(raw, name, problem.reported)
        scores |= {f"{name}_{metric}": value for metric, value in values.items()}
        metric = problem.metric
        return values[metric.name] * metric.sign if metric else score, score


class Twin(EarlyStopper):
    """For forecasts: a member that trains on all rows, and stops where its leader does.

    The leader holds out the latest rows, and must record first. If the target's mean shifts within
    those rows, the leader never learns that and may stop too soon. A twin that `catches_up` then
    goes on until its own predictions for them are no longer biased.
    """

    def __init__(self, problem: Problem, leader: EarlyStopper, catches_up: bool) -> None:
        super().__init__(problem, {}, None, leader._limit)
        self._leader, self._catches_up = leader, catches_up

    @property
    def is_active(self) -> bool:
        is_catching_up = self._leader.n_best < self.n_best == self.n_done < self._limit
        return self.n_done < self._leader.n_done or self._leader.is_active or is_catching_up

    def record(self, raw_of: Callable[[Tensor], Tensor], scored: Scored | None = None) -> bool:
        leader, kept_last = self._leader, self.n_best == self.n_done
        self.n_done += 1
        is_catching_up = self._catches_up and kept_last
        if leader.n_best == self.n_done or (is_catching_up and leader.misses_level(raw_of)):
            self.n_best = self.n_done
        return self.n_best == self.n_done

    def record_start(self, raw_of: Callable[[Tensor], Tensor]) -> None:
        """A twin has no validation rows: its leader scores the start."""


def for_members(
    problem: Problem,
    limits: Sequence[int],
    patience: Any,
    device: torch.device,
    *,
    only_stop_set: bool = False,
    twins_catch_up: bool = False,
    plateau: Plateau | None = None,
) -> list[EarlyStopper]:
    """An `EarlyStopper` for each member, which may add up to its limit of rounds or epochs."""
    data = problem.data
    if only_stop_set:
        problem = replace(problem, reported=(problem.metric,) if problem.metric else ())

    def watch(table: Table, rows: Tensor, start: int = 0) -> Watched:
        truth, rows = Truth.of(table, rows, device), rows + start
        y, rows = problem.y[:, rows].contiguous().to(device), rows.to(device)
        score = cache(lambda metric: metric.on(truth))
        total = scalar_total_over_rows(gaps.weight_of_cells(truth.y, truth.weight))
        return Watched(rows, y, score, truth.weight, total, problem.objective.on(rows))

    shared, start = {}, len(data.table)
    for name, table in data.eval_sets.items():
        if name == data.stop_set or not only_stop_set:
            shared[name] = watch(table, torch.arange(len(table)), start)
        start += len(table)
    members = []
    for fold, limit in zip(data.folds[: data.n_members], limits, strict=False):
        own = {}
        if not only_stop_set:
            by_group = problem.couples_rows or any(each.takes_groups for each in problem.reported)
            sample = data.table.sample_groups if by_group else data.table.sample
            rows = sample(rng.stream(0, "watched"), WATCHED_TRAINING_ROWS, fold.train)
            own["train"] = watch(data.table, rows)
        if fold.valid is not None:
            own["valid"] = watch(data.table, fold.valid.nonzero()[:, 0])
        members.append(EarlyStopper(problem, own | shared, patience, limit, plateau))
    return members + [Twin(problem, leader, twins_catch_up) for leader in members if data.refits]


def copied(members: Sequence[EarlyStopper]) -> list[EarlyStopper]:
    """Copies that can record and change without touching the originals."""
    copies = {member: copy.copy(member) for member in members}
    for twin in copies.values():
        if isinstance(twin, Twin):
            twin._leader = copies[twin._leader]
    return list(copies.values())
