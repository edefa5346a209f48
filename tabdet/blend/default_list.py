"""The candidates that `effort` picks, and how they save time by following earlier ones."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tabdet.blend.settings import EFFORTS
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.learning.fitted import Fitted
from tabdet.learning.prepare import Setup
from tabdet.settings import with_auto
from tabdet.soft.learner import SOFT_FOREST
from tabdet.tabnet.learner import TABNET

_MOST_ROWS_TO_PRETRAIN = 1000
_MOST_COLUMNS, _MOST_OUTPUTS = 200, 3  # for deep trees to be worth their time
_DEEP_TREES = {
    "splitter": "random",
    "max_leaf_nodes": 255,
    "min_samples_leaf": 1,
    "l2_regularization": 5.0,
    "max_features": 1.0,
    "subsample": 1.0,
    "learning_rate": 0.08,
}
_PLAIN_TREES = {
    "splitter": "best",
    "n_pairs": 0,
    "max_leaf_nodes": 127,
    "min_samples_leaf": 3,
    "learning_rate": 0.06,
}
_TRIED = "n_pairs", "splitter", "max_leaf_nodes", "max_subset_levels"
# How far behind the best loss a candidate can be and still help, and the batches that it gets in
# any case. A network errs unlike trees, and starts from nothing.
_ALLOWANCES = {TABNET: (0.08, 1000), SOFT_FOREST: (0.0, 300)}
_FEWEST_EPOCHS = 4


def entries(
    effort: str, n_rows: int, n_columns: int, n_outputs: int, classifies: bool
) -> list[dict[str, Any]]:
    """In the form that `estimators` takes. Boosting comes first."""
    deep = "low" if n_columns <= _MOST_COLUMNS and n_outputs <= _MOST_OUTPUTS else "high"
    pretrained = "medium" if classifies and n_rows <= _MOST_ROWS_TO_PRETRAIN else "high"
    all_entries: list[tuple[str, dict[str, Any]]] = [
        ("low", {"model": "Boost"}),
        (deep, {"model": "Boost", "name": "Deep trees", **_DEEP_TREES}),
        ("high", {"model": "Boost", "name": "Plain trees", **_PLAIN_TREES}),
        ("low", {"model": "TabNet"}),
        (pretrained, {"model": "TabNet", "name": "Pretrained TabNet", "pretrainer": {}}),
        ("medium", {"model": "SoftForest"}),
    ]
    return [entry for least, entry in all_entries if EFFORTS.index(least) <= EFFORTS.index(effort)]


def with_tried_settings(setup: Setup, earlier: Sequence[Fitted]) -> Setup:
    """Later trees keep what the first booster's trials chose."""
    if not earlier or setup.recipe.family is TABNET:
        return setup
    tried = {name: earlier[0].settings[name] for name in _TRIED}
    return replace(setup, settings=with_auto(setup.settings, **tried))


def stop_rule(setup: Setup, earlier: Sequence[Fitted]) -> Callable[[Any], bool] | None:
    """Gradient descent gives up once it is plain that it will not come near the best so far."""
    if setup.recipe.family not in _ALLOWANCES or not setup.stops_early:
        return None
    (margin, n_batches), name = _ALLOWANCES[setup.recipe.family], f"{setup.data.stop_set}_loss"
    best = min(min(each.history[name]) for each in earlier)
    return partial(_is_hopeless, name, best + margin * abs(best), n_batches)


def _is_hopeless(name: str, goal: float, n_batches: int, learner: EnsembleLearner) -> bool:
    """Gains shrink as training goes on, so twice that of its last half is a generous forecast."""
    losses = learner.history[name]
    if learner.n_steps < n_batches or len(losses) < _FEWEST_EPOCHS:
        return False
    now, halfway = min(losses), min(losses[: len(losses) // 2])
    return now - 2 * (halfway - now) > goal
