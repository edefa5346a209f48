"""The settings of every model that has a target: its loss, offset and what stops it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tabdet.objectives.losses import LOSSES
from tabdet.objectives.metrics import CHOICE
from tabdet.objectives.ndcg import DEFAULT_DEPTH
from tabdet.settings import BOOLEAN, COLUMN, FUNCTION, Auto, Rule, integer, number, one_of, setting
from tabdet.table.target import CLASSIFICATION, REGRESSION

_CLASS_WEIGHT = Rule(
    lambda value: (
        isinstance(value, Mapping) and all(map(number("(0, inf)").accepts, value.values()))
    ),
    "a dict of positive weights by class",
).or_one_of("balanced", None)


def _loss(*tasks: str) -> Any:
    """The wording lists the losses of these tasks. A fit refuses one of another task by name."""
    names = [name for name, each in LOSSES.items() if each.task in tasks]
    rule = Rule(  # It reads the registry at each check, to see later entries.
        lambda value: FUNCTION.or_one_of("auto", *LOSSES).accepts(value),
        FUNCTION.or_one_of("auto", *names).wording,
    )
    return setting(
        "auto",
        rule,
        "What training minimises: the name of a loss, or a torch function of (raw scores, y) that "
        'returns the loss of each row. "auto" is "log_loss" for a classifier, and "squared_error" '
        "for a regressor.",
    )


@dataclass(kw_only=True, eq=False)
class LossSettings:
    loss: Any = _loss(CLASSIFICATION, REGRESSION)
    stopping_metric: Any = setting(
        "loss",
        CHOICE.or_one_of("loss"),
        "The score that early stopping watches. It is the name of a metric that suits the task; a "
        "scorer, scorer name or metric function of scikit-learn; or a function of the tensors (y, "
        "prediction, weight), which may also take groups. tabdet finds out whether higher is "
        "better by trying it.",
    )
    metrics: Any = setting(
        None,
        CHOICE.listed().or_one_of(None),
        "More scores to record in the history and the validation scores, each in any form that "
        "stopping_metric takes.",
    )
    offset_column: Any = setting(
        None,
        COLUMN.alone_or_listed().or_one_of(None),
        "A column of X that is added to the raw score and not learnt from, such as the logarithm "
        "of an exposure. It is used in the fit and in every prediction. A model with several raw "
        "scores takes a list.",
    )
    time_column: Any = setting(
        None,
        COLUMN.or_one_of(None),
        "A column of X that orders the rows in time, for forecasts. The latest rows then decide "
        "early stopping and give the validation scores and intervals. The final model trains on "
        "all rows.",
    )
    n_crosses: int | Auto = setting(
        "auto",
        integer(0, 100).or_one_of("auto"),
        "The most crosses to add as columns. A cross combines categories, or numbers with few "
        'values, or relates a number to its category. "auto" keeps up to 3 if they help in a short '
        "trial fit, and 0 adds none.",
    )


@dataclass(kw_only=True, eq=False)
class RegressionLossSettings(LossSettings):
    loss: Any = _loss(REGRESSION)
    quantile: float = setting(
        0.5,
        number("(0, 1)"),
        'The quantile that loss="quantile" predicts, and that the metric "pinball" scores.',
    )
    huber_delta: float | Auto = setting(
        "auto",
        number("(0, inf)").or_one_of("auto"),
        'The error beyond which loss="huber" is linear, so that outliers count for less. "auto" is '
        "about the median absolute deviation of the target.",
    )
    tweedie_power: float = setting(
        1.5,
        number("(1, 2)"),
        'For loss="tweedie" and the metric "tweedie_deviance": the variance is taken to grow with '
        "this power of the mean. Near 1 it is like Poisson, and near 2 like gamma.",
    )
    spread: bool = setting(
        True,
        BOOLEAN,
        "Whether to learn the spread, which is how far off each prediction is likely to be. "
        "Intervals and quantiles need it. Turn it off for a loss whose y is not the quantity "
        "predicted.",
    )


@dataclass(kw_only=True, eq=False)
class ClassificationLossSettings(LossSettings):
    loss: Any = _loss(CLASSIFICATION)
    class_weight: Any = setting(
        None,
        _CLASS_WEIGHT.alone_or_listed(),
        'A factor on the weights of the rows of each class, for imbalanced classes. "balanced" '
        "gives every class the same total weight. A list has a choice for each column of y.",
    )


@dataclass(kw_only=True, eq=False)
class MultiTaskLossSettings(LossSettings):
    loss: Any = setting(
        "auto",
        FUNCTION.or_one_of("auto", "log_loss").alone_or_listed(),
        'What training minimises: "log_loss", which "auto" picks, or a torch function of (raw '
        "scores, y) that returns the loss of each row. A list has a loss for each task.",
    )
    class_weight: Any = setting(
        None,
        _CLASS_WEIGHT.alone_or_listed(),
        'A factor on the weights of the rows of each class, for imbalanced classes. "balanced" '
        "gives every class the same total weight. A list has a choice for each task.",
    )


@dataclass(kw_only=True, eq=False)
class RankingLossSettings(LossSettings):
    loss: Any = setting(
        "auto",
        one_of("auto", "lambdarank"),
        "Both values mean LambdaMART. The loss that it reports, and that early stopping watches, "
        "is 1 - NDCG.",
    )
    ndcg_depth: int = setting(
        DEFAULT_DEPTH,
        integer(1),
        "The k of NDCG@k: how many of the top rows of a query count in its score.",
    )


@dataclass(kw_only=True, eq=False)
class SurvivalLossSettings(LossSettings):
    loss: Any = setting("auto", one_of("auto", "cox"), "Both values mean Cox's partial likelihood.")
