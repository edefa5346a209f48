"""Short runs that settle the "auto" settings of boosting on the validation rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import fsum
from typing import Any, Generic, NamedTuple

import torch
from torch import Tensor

from tabdet.learning import long_tables
from tabdet.learning.interactions import Interactions
from tabdet.learning.learner import Stages
from tabdet.objectives.problem import Data, Problem
from tabdet.parallel import workers
from tabdet.settings import seed_of
from tabdet.table import quantiles
from tabdet.trees import many_classes, ranking_defaults, trial_sample
from tabdet.trees import pairs as pairing
from tabdet.trees import settings as defaults
from tabdet.trees.booster import Booster
from tabdet.trees.features import Pair
from tabdet.trees.forest import Forest
from tabdet.trees.initial_forest import initial_forest
from tabdet.trees.settings import Boost

_NOISE_IN_ROWS = 20  # Divided by the rows, it is the share of a score that may be noise.
_NOISE_IN_TIME = 0.05  # Errors within a period are correlated, so scores by time are noisier.
# Derived columns give more to learn and make each round dearer, so the rate is higher with them.
_HASTE_WITH_DERIVED_COLUMNS = 2.0
_SEPARABLE = 0.1  # the share of the best constant's loss that a trial leaves
# Hessians vanish as classes separate, so the usual penalty would slow learning to a crawl. And a
# short trial would only show which setting learns fastest.
_L2_IF_SEPARABLE, _ROUNDS_IF_SEPARABLE = 0.1, 120


class _Outcome(NamedTuple):
    score: float  # the members' mean best score
    distance: float  # their mean rounds times the learning rate
    separates_classes: bool
    is_cut_short: bool  # All members reached the limit of rounds.


class Trials(Generic[Boost]):
    """Each method yields the boosters that it needs run, and goes on once they are done."""

    def __init__(
        self,
        problem: Problem,
        n_levels: Sequence[int],
        settings: Boost,
        directions: Tensor,
        device: torch.device,
        *,
        heeds_many_classes: bool = False,
    ) -> None:
        """With `heeds_many_classes`, such a target follows the rules in `many_classes`."""
        self._whole, self._n_levels, self._given = problem, n_levels, settings
        self._problem = problem  # or its sample, once a run needs it
        self._directions, self._device = directions, device
        self._ranking: list[Pair] | None = None
        self._has_many_classes = heeds_many_classes and many_classes.are_in(problem)
        self._is_separable = False
        self._all_rows, self._n_outputs = workers.count(len(problem.data.table)), len(problem.start)
        self._n_rows = min(self._all_rows, long_tables.USUAL_ROWS)

    def choose(self, stops_early: bool) -> Stages[tuple[Forest, Boost]]:
        """A forest without trees, and settings in which nothing is left open."""
        tries = stops_early and defaults.suits_trials(self._n_rows)
        settings = (yield from self._search()) if tries else self._given
        settings = defaults.with_plain_trees(settings, self._all_rows)
        pairs = yield from self._best_pairs(int(settings.n_pairs))
        self._problem = self._whole
        return initial_forest(self._whole, self._n_levels, settings, pairs), settings

    def _search(self) -> Stages[Boost]:
        """Change one setting at a time, and keep each change that validates better."""
        given, has_derived = self._given, bool(self._problem.data.added.sources)
        options = defaults.worth_trying(given, self._n_rows, self._n_levels, has_derived)
        may_separate = given.l2_regularization == "auto" and _is_multiclass(self._problem)
        if not options and not may_separate and given.learning_rate != "auto":
            return given
        chosen = given
        if self._has_many_classes:
            chosen = many_classes.before_trials(given, self._whole)
            options = many_classes.in_order(options)
        best = yield from self._try(chosen)
        if may_separate and best.separates_classes:
            chosen = replace(given, l2_regularization=_L2_IF_SEPARABLE)
            self._is_separable = True
            best = yield from self._try(chosen)
        for name, values in options.items():
            for value in values:
                if name == "n_pairs" and not (yield from self._best_pairs(1)):
                    break
                if (least := self._least_gain(name, value, best)) is None:
                    continue
                changes: dict[str, Any] = {name: value}
                trial = yield from self._try(changed := replace(chosen, **changes))
                if is_better(trial.score, best.score, self._problem.data, least):
                    chosen, best = changed, trial
                    break
        haste = many_classes.haste(self._whole) if self._has_many_classes else 1.0
        haste = max(haste, _HASTE_WITH_DERIVED_COLUMNS * has_derived)
        chosen = defaults.with_rate(chosen, best.distance, self._n_rows, self._n_outputs, haste)
        n_members = self._whole.data.n_members
        chosen = defaults.for_all_rows(given, chosen, best.distance, self._all_rows, n_members)
        return ranking_defaults.after_trials(given, chosen, self._whole)

    def _least_gain(self, name: str, value: Any, best: _Outcome) -> float | None:
        if self._has_many_classes:
            return many_classes.least_gain(name, value, best.is_cut_short)
        return defaults.LEAST_GAIN

    def _try(self, settings: Boost) -> Stages[_Outcome]:
        plain = defaults.with_plain_trees(settings, self._n_rows)
        # With more rows a fit goes further, so settings that learn slowly get longer to win.
        stretch = defaults.growth_of(self._all_rows)
        if self._has_many_classes:
            settings = many_classes.shortened(plain, stretch * (1 + self._is_separable))
            n_members = many_classes.trial_members(self._n_rows)
        else:
            least_rounds = _ROUNDS_IF_SEPARABLE * self._is_separable
            settings = shortened(plain, self._whole, least_rounds, stretch)
            n_members = ranking_defaults.trial_members(
                defaults.trial_members(self._n_rows), self._whole
            )
        pairs = yield from self._best_pairs(int(settings.n_pairs))
        booster = yield from self._run(settings, pairs, n_members)
        n_rounds = sum(member.n_best for member in booster.members)
        distance = float(settings.learning_rate) * n_rounds / len(booster.members)
        is_cut_short = all(member.is_cut_short for member in booster.members)
        return _Outcome(mean_score(booster), distance, _separates_classes(booster), is_cut_short)

    def _run(
        self, settings: defaults.BoostSettings, pairs: Sequence[Pair], n_members: int
    ) -> Stages[Booster]:
        problem = self._sample().with_members(n_members)
        forest = initial_forest(problem, self._n_levels, settings, pairs)
        booster = Booster(forest, problem, settings, self._directions, self._device, stage="trials")
        yield booster
        return booster

    def _sample(self) -> Problem:
        if self._problem is self._whole:
            self._problem = trial_sample.of_problem(self._whole, seed_of(self._given))
        return self._problem

    def _best_pairs(self, n_pairs: int) -> Stages[list[Pair]]:
        if n_pairs and self._ranking is None:
            self._ranking = yield from self._rank_pairs()
        return (self._ranking or [])[:n_pairs]

    def _rank_pairs(self) -> Stages[list[Pair]]:
        """Pairs of important unconstrained columns, by their gain in a run that has them all.

        The ranking depends only on the data and the seed, so `n_pairs` alone picks the pairs.
        """
        data = self._sample().data
        free = [
            column
            for column, levels in enumerate(self._n_levels[: data.n_columns])
            if not levels and not self._directions[column] and column != data.time
        ]
        interactions = Interactions(self._given.interaction_cst, data.n_columns)
        free = interactions.with_partners(free)
        screening = defaults.BoostSettings(
            interaction_cst=self._given.interaction_cst,
            random_state=self._given.random_state,
            n_estimators=max(4, 40 // self._n_outputs),
            learning_rate=0.3,
            min_samples_leaf=defaults.leaf_rows(self._n_rows),
            max_bins=63,
            subsample=0.5,
            max_features=0.4,
            patience=None,
        )
        screening = defaults.with_plain_trees(screening, 0)
        if len(free) > pairing.MOST_SCREENED_COLUMNS:
            forest = (yield from self._run(screening, [], 1)).result()
            importances = forest.column_importances().tolist()
            free = sorted(free, key=lambda column: -importances[column])
        sample = quantiles.sampled_columns(data.table, seed_of(screening))
        pairs = pairing.candidates(sample, free[: pairing.MOST_SCREENED_COLUMNS])
        pairs = [pair for pair in pairs if interactions.allows(pair.columns)]
        if not pairs:
            return []
        forest = (yield from self._run(screening, pairs, 1)).result()
        gains = forest.feature_gains()[-len(pairs) :].tolist()
        useful = [i for i, gain in enumerate(gains) if gain > 0]
        ranked = [pairs[i] for i in sorted(useful, key=lambda i: -gains[i])]
        return pairing.within_limit(ranked, data.added.sources)


def _is_multiclass(problem: Problem) -> bool:
    return bool(problem.target and problem.target.is_classification and len(problem.start) > 2)


def _separates_classes(trial: Booster) -> bool:
    if not (_is_multiclass(trial.problem) and (name := trial.problem.data.stop_set)):
        return False
    left = fsum(member.lowest_loss for member in trial.members)
    return 0 <= left < _SEPARABLE * fsum(member.loss_of_start(name) for member in trial.members)


def shortened(
    settings: Boost, problem: Problem, least_rounds: int = 0, stretch: float = 1.0
) -> Boost:
    """The settings of a trial: few rounds at a high rate."""
    n_outputs = len(problem.start)
    rate, n_rounds = (0.2, 200) if n_outputs == 1 else (0.3, max(30, 300 // n_outputs))
    n_rounds = min(int(max(n_rounds, least_rounds) * stretch), int(settings.n_estimators))
    settings = replace(settings, learning_rate=rate, n_estimators=n_rounds, patience=10)
    return ranking_defaults.for_trial(settings, problem)


def mean_score(trial: Booster) -> float:
    return fsum(member.best_score for member in trial.members) / len(trial.members)


def is_better(score: float, best: float, data: Data, least: float = defaults.LEAST_GAIN) -> bool:
    """By more than is likely to be noise."""
    margin = least + _NOISE_IN_ROWS / min(workers.count(len(data.table)), long_tables.USUAL_ROWS)
    margin += _NOISE_IN_TIME * data.refits
    return score < best - margin * abs(best)
