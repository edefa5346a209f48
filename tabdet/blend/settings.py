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
        "The candidates: tabdet estimators, pairs (name, estimator), or dicts such as "
        '{"model": "Boost", "max_depth": 3}. None leaves the list to effort.',
    )
    effort: str = setting(
        "medium",
        one_of(*EFFORTS),
        'How long the default list of candidates is: "low", "medium" or "high".',
    )
    monotonic_cst: Any = setting(
        None,
        boosting.CONSTRAINTS,
        "As for boosting. Candidates of the other families are then left out.",
    )
    interaction_cst: Any = setting(
        None,
        INTERACTIONS,
        "The sets of columns that may interact, as for boosting. The other families are left out.",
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
