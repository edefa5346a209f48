"""The hyperparameters of a blend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tabdet.learning.interactions import INTERACTIONS
from tabdet.learning.long_tables import fewer_members
from tabdet.objectives.settings import ClassificationLossSettings, RegressionLossSettings
from tabdet.settings import Rule, Settings, one_of, setting, with_auto
from tabdet.trees import settings as boosting

EFFORTS = "low", "medium", "high"


@dataclass(kw_only=True, eq=False)
class BlendSettings(Settings):
    estimators: Any = setting(
        None,
        Rule(
            lambda value: isinstance(value, list | tuple) and len(value) > 0, "a list of estimators"
        ).or_one_of(None),
        "The candidates, which are the models to train and blend. Each is a tabdet estimator, a "
        'pair (name, estimator), or a dict such as {"model": "Boost", "max_depth": 3}. None takes '
        "the list that effort picks.",
    )
    effort: str = setting(
        "medium",
        one_of(*EFFORTS),
        'How many candidates to train if estimators is None. "low" has boosted trees and TabNet, '
        '"medium" adds a soft forest, and "high" tries more variants. More effort takes longer.',
    )
    monotonic_cst: Any = setting(
        None,
        boosting.CONSTRAINTS,
        "Forces the direction of a column's effect, as in boosting: 1 for rising, -1 for falling "
        "and 0 for free, in a list or in a dict by name. Only boosted candidates are then used.",
    )
    interaction_cst: Any = setting(
        None,
        INTERACTIONS,
        "The sets of columns that may interact, as in boosting. Only boosted candidates are then "
        "used.",
    )


@dataclass(kw_only=True, eq=False)
class BlendClassifierSettings(ClassificationLossSettings, BlendSettings):
    pass


@dataclass(kw_only=True, eq=False)
class BlendRegressorSettings(RegressionLossSettings, BlendSettings):
    pass


def resolve_folds(settings: Any, n_rows: int, splits_rows: bool) -> Any:
    """Boosting's folds, since they hold out every row. Members that all have the same training
    rows differ less, so a few do."""
    has_folds = splits_rows and settings.time_column is None
    if not has_folds:
        settings = with_auto(settings, n_members=fewer_members(3, n_rows))
    return boosting.resolve_folds(settings, n_rows, splits_rows)
