"""Short runs that settle the "auto" settings of boosting on the validation rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import fsum
from typing import Any, Generic

import torch
from torch import Tensor

from tabdet.learning.learner import Stages
from tabdet.objectives.problem import Data, Problem
from tabdet.parallel import workers
from tabdet.settings import seed_of
from tabdet.table import quantiles
from tabdet.trees import pairs as pairing
from tabdet.trees import settings as defaults
from tabdet.trees.booster import Booster
from tabdet.trees.features import Pair
from tabdet.trees.forest import Forest
from tabdet.trees.initial_forest import initial_forest
from tabdet.trees.settings import Boost

_NOISE_IN_TIME = 0.05  # Errors within a period are correlated, so scores by time are noisier.
# Derived columns give more to learn and make each round dearer, so the rate is higher with them.
_HASTE_WITH_DERIVED_COLUMNS = 2.0


class Trials(Generic[Boost]):
    """Each method yields the boosters that it needs run, and goes on once they are done."""

    def __init__(
        self,
        problem: Problem,
        n_levels: Sequence[int],
        settings: Boost,
        directions: Tensor,
        device: torch.device,
    ) -> None:
        self._problem, self._n_levels, self._given = problem, n_levels, settings
        self._directions, self._device = directions, device
        self._ranking: list[Pair] | None = None
        self._n_rows, self._n_outputs = workers.count(len(problem.data.table)), len(problem.start)

    def choose(self, stops_early: bool) -> Stages[tuple[Forest, Boost]]:
        """A forest without trees, and settings in which nothing is left open."""
        tries = stops_early and defaults.suits_trials(self._n_rows)
        settings = (yield from self._search()) if tries else self._given
        settings = defaults.with_plain_trees(settings, self._n_rows)
        pairs = yield from self._best_pairs(int(settings.n_pairs))
        return initial_forest(self._problem, self._n_levels, settings, pairs), settings

    def _search(self) -> Stages[Boost]:
        """Change one setting at a time, and keep each change that validates better."""
        given, has_derived = self._given, bool(self._problem.data.added.sources)
        choices: dict[str, Any] = {}
        options = defaults.worth_trying(given, self._n_rows, self._n_levels, has_derived)
        if not options and given.learning_rate != "auto":
            return given
        best, distance = yield from self._score(choices)
        for name, values in options.items():
            for value in values:
                if name == "n_pairs" and not (yield from self._best_pairs(1)):
                    break
                score, its_distance = yield from self._score(choices | {name: value})
                if is_better(score, best, self._problem.data):
                    best, distance, choices[name] = score, its_distance, value
                    break
        haste = _HASTE_WITH_DERIVED_COLUMNS if has_derived else 1.0
        chosen = replace(given, **choices)
        return defaults.with_rate(chosen, distance, self._n_rows, self._n_outputs, haste)

    def _score(self, choices: dict[str, Any]) -> Stages[tuple[float, float]]:
        """The members' mean best score, and their mean rounds times the learning rate."""
        plain = defaults.with_plain_trees(replace(self._given, **choices), self._n_rows)
        settings = shortened(plain, self._n_outputs)
        pairs = yield from self._best_pairs(int(settings.n_pairs))
        booster = yield from self._run(settings, pairs, trial_members(self._n_rows))
        n_rounds = sum(member.n_best for member in booster.members)
        return mean_score(booster), float(settings.learning_rate) * n_rounds / len(booster.members)

    def _run(
        self, settings: defaults.BoostSettings, pairs: Sequence[Pair], n_members: int
    ) -> Stages[Booster]:
        problem = self._problem.with_members(n_members)
        forest = initial_forest(problem, self._n_levels, settings, pairs)
        booster = Booster(forest, problem, settings, self._directions, self._device, stage="trials")
        yield booster
        return booster

    def _best_pairs(self, n_pairs: int) -> Stages[list[Pair]]:
        if n_pairs and self._ranking is None:
            self._ranking = yield from self._rank_pairs()
        return (self._ranking or [])[:n_pairs]

    def _rank_pairs(self) -> Stages[list[Pair]]:
        """Pairs of important unconstrained columns, by their gain in a run that has them all.

        The ranking depends only on the data and the seed, so `n_pairs` alone picks the pairs.
        """
        data = self._problem.data
        free = [
            column
            for column, levels in enumerate(self._n_levels[: data.n_columns])
            if not levels and not self._directions[column] and column != data.time
        ]
        screening = defaults.BoostSettings(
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
        sample = quantiles.sampled_columns(self._problem.data.table, seed_of(screening))
        pairs = pairing.candidates(sample, free[: pairing.MOST_SCREENED_COLUMNS])
        if not pairs:
            return []
        forest = (yield from self._run(screening, pairs, 1)).result()
        gains = forest.feature_gains()[-len(pairs) :].tolist()
        useful = [i for i, gain in enumerate(gains) if gain > 0]
        ranked = [pairs[i] for i in sorted(useful, key=lambda i: -gains[i])]
        return pairing.within_limit(ranked, data.added.sources)


def shortened(settings: Boost, n_outputs: int) -> Boost:
    """For a trial."""
    rate, n_rounds = (0.2, 200) if n_outputs == 1 else (0.3, max(30, 300 // n_outputs))
    n_rounds = min(n_rounds, int(settings.n_estimators))
    return replace(settings, learning_rate=rate, n_estimators=n_rounds, patience=10)


def trial_members(n_rows: int) -> int:
    return 4 if n_rows < defaults.FEW_ROWS else 2


def mean_score(trial: Booster) -> float:
    return fsum(member.best_score for member in trial.members) / len(trial.members)


def is_better(score: float, best: float, data: Data, least: float = 0.001) -> bool:
    """By more than is likely to be noise."""
    margin = least + 20 / workers.count(len(data.table))
    margin += _NOISE_IN_TIME * data.refits
    return score < best - margin * abs(best)
