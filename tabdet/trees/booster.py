"""Boosting rounds: from a member's raw scores to its next trees."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.exact.compiler import use_kernels
from tabdet.exact.sums import rounder
from tabdet.learning import early_stopping
from tabdet.learning.early_stopping import EarlyStopper
from tabdet.learning.ensemble_learner import MAIN_STAGE, EnsembleLearner
from tabdet.learning.interactions import Interactions
from tabdet.learning.joint_scorer import JointScorer
from tabdet.memory import empty
from tabdet.objectives import gaps
from tabdet.objectives.problem import Problem
from tabdet.parallel import threads, workers
from tabdet.parallel.row_sums import typical_size
from tabdet.settings import seed_of
from tabdet.trees import fixed_point, footprint, leaves, many_classes
from tabdet.trees.fixed_point import FixedPoint
from tabdet.trees.forest import Forest
from tabdet.trees.grower import Grown, Task
from tabdet.trees.growth_rules import Growth, Tree, from_state, in_bag, to_state
from tabdet.trees.penalties import Penalties
from tabdet.trees.settings import BoostSettings, l2_of
from tabdet.trees.training_bins import TrainingBins

_LEAF_BITS = 44  # relative to the largest residual, so that 1,000 leaves add up exactly
_HIGHEST_TWIN_RATE = 0.3
_ROWS_FOR_TORCH_THREADS = 2**17


class Booster(EnsembleLearner):
    """Adds trees to a forest, for all members side by side.

    The rows of evaluation sets follow the table's with weight 0: they are in no bag, but are
    routed like the rest, so their raw scores are always up to date.
    """

    steps_per_epoch = 10  # Reporting through Lightning costs as much as a round on a small table.
    limit_setting = "n_estimators"

    def __init__(
        self,
        forest: Forest,
        problem: Problem,
        settings: BoostSettings,
        directions: Tensor,
        device: torch.device,
        *,
        stage: str = MAIN_STAGE,
    ) -> None:
        """`directions` (columns,) holds the monotone constraints, and `settings.interaction_cst`
        has positions."""
        self._forest, self._objective, self.stage = forest, problem.objective, stage
        table, folds = problem.data.table, problem.data.folds
        self._n_rows, self._is_constrained = workers.count(len(table)), bool(directions.any())
        footprint.require_room(forest, problem, _most_leaves(settings, self._n_rows), device)
        self._reach, self._on_kernels = problem.reach(), use_kernels(device)
        # Weights have a mean of 1. Where a few rows hold nearly all, the penalty suits the others.
        typical_weight = typical_size(table.weight[None], table.weight, 1e-300).item()
        self._l2 = l2_of(settings) * min(1.0, 4 * typical_weight)
        self._penalties = Penalties(problem, settings)

        def padded(values: Tensor) -> Tensor:
            extra = problem.y.shape[1] - len(values)
            return (torch.cat([values, values.new_zeros(extra)]) if extra else values).to(device)

        self._y, self._weight = problem.y.to(device), padded(table.weight)
        self._trains = [padded(fold.train) for fold in folds]
        keys = padded(table.keys) if settings.subsample != 1 else self._weight.new_zeros(0).long()
        interactions = Interactions(settings.interaction_cst, problem.data.n_columns)
        self._bins = TrainingBins(forest, problem.data, keys, directions, interactions, device)
        shape = len(forest.start), len(self._weight)
        self._raw = empty((len(folds), *shape), "float64", device)
        self._raw.copy_(forest.start[:, None])
        if problem.offset is not None:
            self._raw += problem.offset.to(device)
        self._bins.add_trees(forest, 0, self._raw)
        self._earlier_rounds = forest.n_rounds or [0] * len(folds)
        limits = [int(settings.n_estimators) - n_rounds for n_rounds in self._earlier_rounds]
        members = early_stopping.for_members(
            problem,
            limits,
            settings.patience,
            device,
            only_stop_set=stage != MAIN_STAGE,  # Other stages keep no history for the user.
            twins_catch_up=True,
            plateau=many_classes.plateau(problem, settings),
        )
        for stopper in members:
            stopper.stop_tasks_apart()
        super().__init__(problem, settings, members, max(limits))
        for member in range(len(forest.n_rounds)):
            self.members[member].record_start(partial(self._raw_of, member))
        self._known = list(map(padded, gaps.known_by_score(table.target, problem.target)))
        self._rounds: list[list[list[Tree]]] = [[] for _ in folds]
        self._derivatives = empty((len(folds), 2, *shape), "float32", device)
        self._grower = self._bins.new_grower()
        self._directions = self._bins.versions[0].direction.tolist()
        self._scorer = None if self._on_kernels else JointScorer(self.members, self._raw)

    def step(self) -> None:
        """A round for every member that has not stopped.

        Only the growing runs in threads. The rest is many short calls, which would spend longer
        passing the GIL to and fro than working.
        """
        is_small = not self._on_kernels and self._n_rows < _ROWS_FOR_TORCH_THREADS
        with threads.torch_on_one() if is_small else nullcontext():
            self._add_round(self.active)
        if self.n_steps == 0:
            self._require_room_for_trees()
        self.n_steps += 1
        self._record()

    def result(self) -> Forest:
        """The forest with each member's new rounds, up to its best."""
        rounds = list(map(_up_to_best, self._rounds, self.members))
        for own, grown, n_earlier in zip(rounds, self._rounds, self._earlier_rounds, strict=True):
            if not own and not n_earlier:  # A member needs a tree, so it gets one of zeros.
                own += [list(map(leaves.without_effect, trees)) for trees in grown[:1]]
        forest = self._with_rounds(rounds)
        if len(forest.root):
            forest._round_leaves()
        return forest

    def release(self) -> None:
        del self._bins, self._derivatives, self._grower, self._scorer

    def training_scores(self, member: int) -> Tensor:
        """(outputs, rows): the latest raw scores of the training table, on the CPU."""
        return self._raw[member][:, : len(self.problem.data.table)].cpu().contiguous()

    def importances(self, model: Forest) -> Tensor:
        return model.column_importances()

    def n_iter(self, model: Forest) -> list[int]:
        return model.n_rounds

    def state_dict(self) -> dict[str, Any]:
        trees = [to_state([tree for trees in own for tree in trees]) for own in self._rounds]
        return super().state_dict() | {"trees": trees}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        n_outputs, n_earlier = self._raw.shape[1], len(self._forest.root)
        for own, trees in zip(self._rounds, map(from_state, state["trees"]), strict=True):
            own += [trees[i : i + n_outputs] for i in range(0, len(trees), n_outputs)]
        kept = list(map(_up_to_best, self._rounds, self.members))
        self._bins.add_trees(self._with_rounds(kept), n_earlier, self._raw)
        for index, member in enumerate(self.members):
            member.recall_best(partial(self._raw_of, index))
        others = list(map(_after_best, self._rounds, self.members))
        self._bins.add_trees(self._with_rounds(others), n_earlier, self._raw)
        for index, member in enumerate(self.members):
            member.recall_last(partial(self._raw_of, index))

    def _with_rounds(self, rounds: list[list[list[Tree]]]) -> Forest:
        """`rounds` is by member."""
        # deepcopy is many times slower at tensors than clone, so it is handed their copies.
        edges = self._forest.binner.edges  # These never change, and can be large.
        copies = {id(b): b if b is edges else b.clone() for b in self._forest.buffers()}
        forest = copy.deepcopy(self._forest, copies)
        order = sorted((i, member) for member, own in enumerate(rounds) for i in range(len(own)))
        forest._append([(member, rounds[member][i]) for i, member in order])
        return forest

    def _require_room_for_trees(self) -> None:
        """For the rounds that are sure to come, if their trees are as large as the first ones."""
        patience = self.settings.patience if self.problem.data.stop_set else None
        n_nodes = sum(len(tree.nodes) for own in self._rounds for trees in own for tree in trees)
        footprint.require_room_for_trees(
            n_nodes * min(self.most_steps, patience or self.most_steps)
        )

    def _add_round(self, active: list[int]) -> None:
        is_open = {member: self.members[member].open_scores() for member in active}
        grown = iter(self._grower.grow_all(self._tasks(is_open)))
        for member in active:
            backtracks = self._objective.leaf_rule == "backtracking"
            grown_at = self._raw[member].clone() if backtracks else None
            rounds = self._rounds[member]
            trees = [
                self._refit(member, k, next(grown), grown_at)
                if grows
                else leaves.without_effect(rounds[-1][k])
                for k, grows in enumerate(is_open[member])
            ]
            rounds.append(trees)
        scored = {} if self._scorer is None else self._scorer.score(active)
        for member in active:
            self.members[member].record(partial(self._raw_of, member), scored.get(member))

    def _tasks(self, is_open: dict[int, list[bool]]) -> list[Task]:
        """A tree for each open output of each of these members."""
        scales = self._fill_derivatives(members := list(is_open))
        refits, tasks = self._objective.leaf_rule != "newton", []
        for member in members:
            version, trains = member % len(self._bins.versions), self._trains[member]
            penalties = self._penalties.scaled(self._raw[member], self._y, self._weight)
            for output, own in enumerate(self._derivatives[member].unbind(1)):
                integers = next(scales)
                if not is_open[member][output]:
                    continue
                growth = self._growth(member, output, integers, *penalties[output])
                if refits:  # Until its leaves have their values, the tree must add nothing.
                    growth = growth._replace(learning_rate=0.0)
                rows, raw = self._with_target(trains, output), self._raw[member, output]
                tasks.append(Task(version, own, rows, growth, raw, refits))
        return tasks

    def _fill_derivatives(self, members: list[int]) -> Iterator[FixedPoint]:
        """Gives the scales of each member's outputs. On a GPU, members share launches."""
        sizes = self._n_rows, self._l2
        if not self._on_kernels:
            are_apart = self._objective.compares_rows
            runs = [slice(each, each + 1) for each in members] if are_apart else _runs(members)
            for run in runs:
                terms = self._y, self._weight_of(run.start)
                self._objective.fill_for_members(self._raw[run], *terms, self._derivatives[run])
            yield from fixed_point.choose_each([self._derivatives[run] for run in runs], *sizes)
            return
        for member in members:  # A member's derivatives are measured while they are in the cache.
            derivatives, weight = self._derivatives[member], self._weight_of(member)
            self._objective.fill_derivatives(self._raw[member], self._y, weight, derivatives)
            yield from (fixed_point.choose(own, *sizes) for own in derivatives.unbind(1))

    def _with_target(self, rows: Tensor, output: int) -> Tensor:
        """A row that lacks a target must not count towards a leaf of that target's trees."""
        return rows & self._known[output] if self._known else rows

    def _weight_of(self, member: int) -> Tensor:
        if self._objective.compares_rows:
            return self._weight * self._trains[member]
        return self._weight

    def _refit(self, member: int, output: int, grown: Grown, grown_at: Tensor | None) -> Tree:
        tree, reached = grown
        if reached is None:
            return tree
        tree = tree._replace(growth=tree.growth._replace(learning_rate=self._rate(member)))
        weight = self._weight * self._with_target(self._trains[member], output)
        if self._objective.leaf_rule == "backtracking" and self.settings.subsample != 1:
            grew_it = in_bag(self._bins.versions[0].keys, tree.growth)
            weight = weight * grew_it
        rows = leaves.Rows(reached, self._raw[member], self._y, weight, output, grown_at)
        directions = self._directions if self._is_constrained else None
        l1 = self._penalties.l1_of_quantiles
        return leaves.refit_and_add(tree, rows, self._objective, directions, l1)

    def _raw_of(self, member: int, rows: Tensor) -> Tensor:
        raw = self._raw[member]
        if self._on_kernels:  # NumPy is quicker at this than torch.
            return torch.from_numpy(raw.numpy().take(rows.numpy(), 1))
        return raw[:, rows]

    def _rate(self, member: int) -> float:
        rate = float(self.settings.learning_rate)
        if isinstance(self.members[member], early_stopping.Twin):
            # It gets only its leader's number of rounds, but has more rows to learn from.
            return max(rate, min(2 * rate, _HIGHEST_TWIN_RATE))
        return rate

    def _growth(
        self, member: int, output: int, integers: FixedPoint, l1: float, min_gain: float
    ) -> Growth:
        gradient_scale, hessian_scale = integers.gradient_scale, integers.hessian_scale
        settings, n_features = self.settings, len(self._bins.versions[0].n_bins)
        name = member, self._earlier_rounds[member] + len(self._rounds[member]), output
        return Growth(
            row_source=rng.stream(seed_of(settings), "bag", *name),
            row_threshold=rng.threshold_for(float(settings.subsample)),
            column_source=rng.stream(seed_of(settings), "columns", *name),
            n_drawn_columns=max(1, int(n_features * settings.max_features + 0.5)),
            max_leaves=_most_leaves(settings, self._n_rows),
            max_depth=min(settings.max_depth or self._n_rows, self._n_rows),
            min_rows=min(int(settings.min_samples_leaf), self._n_rows),
            **integers._asdict(),
            l2=min(self._l2 * hessian_scale, 1e100),
            l1=l1 * gradient_scale,
            min_gain=min_gain * gradient_scale / hessian_scale * gradient_scale,
            learning_rate=self._rate(member),
            max_step=self._objective.max_step,
            largest_leaf=self._reach * 16,
            leaf_grid=rounder(self._reach, _LEAF_BITS),
            draws_thresholds=settings.splitter == "random",
            is_constrained=self._is_constrained or l1 > 0,
        )


def _up_to_best(rounds: list[list[Tree]], member: EarlyStopper) -> list[list[Tree]]:
    """An output that was best earlier than the others gets trees of zeros from there on."""
    ends = member.n_best_by_score()
    return [_only(rounds[at], [at < end for end in ends]) for at in range(max(ends))]


def _after_best(rounds: list[list[Tree]], member: EarlyStopper) -> list[list[Tree]]:
    ends = member.n_best_by_score()
    return [_only(rounds[at], [at >= end for end in ends]) for at in range(min(ends), len(rounds))]


def _only(trees: list[Tree], are_kept: list[bool]) -> list[Tree]:
    both = zip(trees, are_kept, strict=True)
    return [tree if is_kept else leaves.without_effect(tree) for tree, is_kept in both]


def _runs(numbers: list[int]) -> list[slice]:
    """Ascending numbers as stretches of consecutive ones."""
    runs = (list(run) for _, run in groupby(enumerate(numbers), lambda each: each[1] - each[0]))
    return [slice(run[0][1], run[-1][1] + 1) for run in runs]


def _most_leaves(settings: BoostSettings, n_rows: int) -> int:
    limits = int(settings.max_leaf_nodes or 2**16), 2 ** min(settings.max_depth or 16, 16)
    return max(2, min(*limits, n_rows // int(settings.min_samples_leaf)))
