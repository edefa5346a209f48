"""The settings of every model that has a target: its loss, offset and what stops it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tabdet.objectives.losses import LOSSES
from tabdet.objectives.metrics import CHOICE
from tabdet.objectives.ndcg import DEFAULT_DEPTH
from tabdet.settings import BOOLEAN, COLUMN, FUNCTION, Auto, Rule, integer, number, one_of, setting

_LOSS = Rule(  # It reads the registry at each check, to see later entries.
    lambda value: FUNCTION.or_one_of("auto", *LOSSES).accepts(value),
    FUNCTION.or_one_of("auto", *LOSSES).wording,
)
_CLASS_WEIGHT = Rule(
    lambda value: (
        isinstance(value, Mapping) and all(map(number("(0, inf)").accepts, value.values()))
    ),
    "a dict of positive weights by class",
).or_one_of("balanced", None)


@dataclass(kw_only=True, eq=False)
class LossSettings:
    loss: Any = setting(
        "auto",
        _LOSS,
        "The name of a loss, or a torch function of (raw scores, y) that gives each row's loss. "
        '"auto" is "squared_error" or "log_loss".',
    )
    stopping_metric: Any = setting(
        "loss",
        CHOICE.or_one_of("loss"),
        "What decides an early stop: a metric's name; a scorer, scorer's name or metric function "
        "of scikit-learn; or a function of tensors (y, prediction, weight), which may also take "
        "groups. Whether higher is better is found by trying it.",
    )
    metrics: Any = setting(
        None,
        CHOICE.listed().or_one_of(None),
        "More names, scorers or functions like stopping_metric, whose scores go into the history.",
    )
    offset_column: Any = setting(
        None,
        COLUMN.alone_or_listed().or_one_of(None),
        "A column of X that is no input, but is added to the raw score, in fit and in every "
        "prediction. Several raw scores take a list.",
    )
    time_column: Any = setting(
        None,
        COLUMN.or_one_of(None),
        "A column of X that orders the rows, for forecasts. The latest rows choose the stop and "
        "give the scores and the spread, and the model trains on all rows.",
    )
    n_crosses: int | Auto = setting(
        "auto",
        integer(0, 100).or_one_of("auto"),
        "The most combinations of categories or of numbers with few values, and numbers relative "
        'to their category, that the model gets too. "auto" keeps them if a trial says so.',
    )


@dataclass(kw_only=True, eq=False)
class RegressionLossSettings(LossSettings):
    quantile: float = setting(
        0.5, number("(0, 1)"), 'The level for loss="quantile" and the metric "pinball".'
    )
    huber_delta: float | Auto = setting(
        "auto",
        number("(0, inf)").or_one_of("auto"),
        'The residual beyond which loss="huber" is linear. "auto" is about the target\'s median '
        "distance from its median.",
    )
    tweedie_power: float = setting(
        1.5,
        number("(1, 2)"),
        'For loss="tweedie" and the metric "tweedie_deviance", the power of the mean that the '
        "variance follows.",
    )
    spread: bool = setting(
        True,
        BOOLEAN,
        "Whether to learn how far off predictions are, for intervals. Turn it off for a loss "
        "whose y is not the quantity predicted.",
    )


@dataclass(kw_only=True, eq=False)
class ClassificationLossSettings(LossSettings):
    class_weight: Any = setting(
        None,
        _CLASS_WEIGHT.alone_or_listed(),
        'A factor on the weights of each class\'s rows. "balanced" gives all classes one total. '
        "A list has a choice for each column of y.",
    )


@dataclass(kw_only=True, eq=False)
class MultiTaskLossSettings(LossSettings):
    loss: Any = setting(
        "auto",
        FUNCTION.or_one_of("auto", "log_loss").alone_or_listed(),
        "As for a classifier: one loss for all tasks, or a list with one for each.",
    )
    class_weight: Any = setting(
        None,
        _CLASS_WEIGHT.alone_or_listed(),
        "As for a classifier: one choice for all tasks, or a list with one for each.",
    )


@dataclass(kw_only=True, eq=False)
class RankingLossSettings(LossSettings):
    loss: Any = setting(
        "auto",
        one_of("auto", "lambdarank"),
        "LambdaMART. The loss that it reports, and that decides the stop, is 1 - NDCG.",
    )
    ndcg_depth: int = setting(
        DEFAULT_DEPTH, integer(1), "How many of a query's highest rows count for its NDCG."
    )


@dataclass(kw_only=True, eq=False)
class SurvivalLossSettings(LossSettings):
    loss: Any = setting("auto", one_of("auto", "cox"), "Cox's partial likelihood.")
