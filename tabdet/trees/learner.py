"""The family of boosted trees: trials settle the "auto" settings, and then a `Booster` trains."""

from __future__ import annotations

from torch import Tensor

from tabdet.learning.column_settings import name_in_x
from tabdet.learning.family import Family
from tabdet.learning.learner import Stages
from tabdet.learning.prepare import Setup
from tabdet.objectives import supervised
from tabdet.objectives.problem import Problem
from tabdet.table.target import CLASSIFICATION, RANKING, REGRESSION, SURVIVAL
from tabdet.trees import footprint, many_classes, node_rules, ranking_defaults
from tabdet.trees import settings as defaults
from tabdet.trees.autotune import Trials
from tabdet.trees.booster import Booster
from tabdet.trees.categories import for_warm_start
from tabdet.trees.forest import Forest
from tabdet.trees.initial_forest import read_directions


def build_learner(setup: Setup) -> Stages[Booster]:
    """Yields the trials' boosters to be run first, and returns the main one."""
    forest, schema, device = setup.earlier_module(), setup.encoding.schema, setup.hardware.device
    problem, settings = supervised.build(setup.encoding.target, setup.data, setup.settings, forest)
    done = [0] if forest is None else forest.n_rounds
    n_rows = setup.origin["n_rows"]
    settings = many_classes.resolve(settings, problem, n_rows, setup.n_levels)
    settings = ranking_defaults.resolve(settings, problem)
    settings = defaults.resolve_limits(settings, n_rows, setup.stops_early, max(done))
    if settings.n_estimators <= min(done):
        raise ValueError(
            f"n_estimators is {settings.n_estimators}, and warm_start continues a model that "
            f"has {min(done)} rounds already. Raise n_estimators to add more."
        )
    footprint.require_room_for_rows(problem, device)
    directions = read_directions(settings.monotonic_cst, schema, problem)
    if forest is None:
        trials = Trials(
            problem, setup.n_levels, settings, directions, device, heeds_many_classes=True
        )
        forest, settings = yield from trials.choose(setup.stops_early)
    else:
        _check_constraints_are_old(setup, problem, directions)
        _check_paths(forest, setup)
        forest.binner.features = for_warm_start(forest.binner.features, problem, setup.has_new_rows)
    booster = Booster(forest, problem, settings, directions, device)
    setup.data.table.forget_keys()
    return booster


def _check_constraints_are_old(setup: Setup, problem: Problem, directions: Tensor) -> None:
    if (earlier := setup.recipe.warm_start) and directions.any():
        given = earlier.settings.get("monotonic_cst")
        narrowed = earlier.encoding.offset_columns.narrow("monotonic_cst", given)
        kept = read_directions(narrowed, setup.encoding.schema, problem)
        if ((directions != 0) & (directions != kept)).any():
            raise ValueError("warm_start cannot add to monotonic_cst: earlier trees ignored it.")


def _check_paths(forest: Forest, setup: Setup) -> None:
    if (interactions := setup.interactions).is_free:
        return
    for columns in node_rules.columns_on_paths(forest, setup.data.sources):
        if not interactions.allows(columns):
            shown = [name_in_x(setup.encoding, at) for at in sorted(columns)]
            raise ValueError(
                "warm_start cannot add this interaction_cst: "
                f"earlier trees let the columns {shown} interact."
            )


BOOST = Family(
    name="Boost",
    title="Boosting",
    summary="Gradient-boosted trees.",
    tasks={
        CLASSIFICATION: (defaults.BoostClassifierSettings, "tabdet:BoostClassifier"),
        REGRESSION: (defaults.BoostRegressorSettings, "tabdet:BoostRegressor"),
        RANKING: (defaults.BoostRankerSettings, "tabdet:BoostRanker"),
        SURVIVAL: (defaults.BoostSurvivalSettings, "tabdet:BoostSurvival"),
    },
    module=Forest,
    resolve_folds=defaults.resolve_folds,
    learner=build_learner,
    fixed=("n_members", "max_bins", "n_pairs", "max_subset_levels"),
    inherited=("loss", "learning_rate", "max_leaf_nodes", "l2_regularization", "splitter"),
    shards_rows=True,
    bins_rows=True,
)
