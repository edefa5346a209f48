"""Hyperparameters: each has its default, description and valid range in one place.

Estimators and LightningModules both take their arguments from these dataclasses. The estimators'
docstrings and the command line's help are made from them too, so a description is plain text.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import FrozenInstanceError, dataclass, field, fields, replace
from math import inf
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

Auto = Literal["auto"]
Plain = str | int | float | None
CHECKPOINT_INTERVAL = 60.0


class Rule(NamedTuple):
    """A setting's valid values. The wording follows "must be" in errors, and is shown in help."""

    accepts: Callable[[Any], bool]
    wording: str

    def or_one_of(self, *options: str | None) -> Rule:
        other = one_of(*options)
        return Rule(
            lambda value: other.accepts(value) or self.accepts(value),
            f"{self.wording}, or {other.wording}",
        )

    def listed(self) -> Rule:
        return Rule(
            lambda value: isinstance(value, list | tuple | range) and all(map(self.accepts, value)),
            f"a list in which each entry is {self.wording}",
        )

    def alone_or_listed(self) -> Rule:
        return Rule(
            lambda value: self.accepts(value) or self.listed().accepts(value),
            f"{self.wording}, or a list of these",
        )


def integer(low: int, high: float = inf) -> Rule:
    return Rule(
        lambda value: _is_a(value, Integral) and low <= value <= high,
        f"an integer of at least {low}" if high == inf else f"an integer from {low} to {high}",
    )


def number(interval: str) -> Rule:
    """`interval` is written as in mathematics, such as "(0, 1]"."""
    low, high = map(float, interval[1:-1].split(","))
    ends = [end for end, mark in ((low, interval[0]), (high, interval[-1])) if mark in "[]"]
    return Rule(
        lambda value: _is_a(value, Real) and (low < value < high or value in ends),
        f"a number in {interval}",
    )


def one_of(*options: str | None) -> Rule:
    return Rule(
        lambda value: isinstance(value, str | None) and value in options,
        " or ".join(map(repr, options)),
    )


BOOLEAN = Rule(lambda value: isinstance(value, bool | np.bool_), "True or False")
CHECKED_LATER = Rule(lambda value: True, "")  # once the table is known
COLUMN = Rule(lambda value: isinstance(value, str | Integral), "a column's name or position")
FUNCTION = Rule(callable, "a function")
SPLITTER = Rule(
    lambda value: hasattr(value, "split") and not isinstance(value, str), "a scikit-learn splitter"
)


def _is_a(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def setting(default: Any, rule: Rule, description: str) -> Any:
    return field(default=default, metadata={"rule": rule, "description": description})


def require(name: str, value: Any, rule: Rule) -> None:
    if not rule.accepts(value):
        raise ValueError(f"{name} must be {rule.wording}, not {value!r}.")


def check(settings: Any) -> None:
    for each in fields(settings):
        require(each.name, getattr(settings, each.name), each.metadata["rule"])


def values_of(settings: Any, kind: type | None = None) -> dict[str, Any]:
    """The fields that `kind` declares. NumPy numbers, as from a search grid, become Python's."""
    values = {each.name: getattr(settings, each.name) for each in fields(kind or settings)}
    return {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}


@dataclass(kw_only=True, eq=False)
class Settings:
    """What every model family takes."""

    random_state: int | None = setting(
        0,
        integer(0).or_one_of(None),
        "The seed of every random draw. The same data, settings and seed give the same model. None "
        "draws a seed, which the fitted model records.",
    )
    n_members: int | Auto = setting(
        "auto",
        integer(1, 1000).or_one_of("auto"),
        "How many members the ensemble averages. Each is a model that holds out different "
        'validation rows. More are slower, and usually more accurate. "auto" is up to 6 for trees '
        "and blends, 3 for TabNet and 1 for pretraining, and fewer on very large tables.",
    )
    validation_fraction: float | Auto | None = setting(
        "auto",
        number("(0, 1)").or_one_of("auto", None),
        "The share of rows that each member holds out for early stopping, unless there is an "
        'eval_set. "auto" is up to 0.2 for trees and blends, 0.125 for TabNet and 0.1 for '
        "pretraining. None trains on all rows.",
    )
    inner_cv: Any = setting(
        None,
        SPLITTER.or_one_of(None),
        "A splitter, such as TimeSeriesSplit, that picks the validation rows in place of a random "
        "draw. The members take its last splits.",
    )
    patience: int | Auto | None = setting(
        "auto",
        integer(1).or_one_of("auto", None),
        "Early stopping: after this many rounds or epochs without a better validation score, a "
        'member stops and returns to its best state. "auto" is usually 30 or 60 rounds for '
        "boosting, and a few hundred batches for gradient descent. None trains to the end and "
        "keeps the last state.",
    )
    categorical_features: Any = setting(
        None,
        CHECKED_LATER._replace(wording="a list of columns' names or positions, a mask, or None"),
        "More columns to treat as categories, such as integer codes. Columns of strings or of a "
        "categorical dtype need not be listed.",
    )
    date_features: Any = setting(
        "auto",
        COLUMN.listed().or_one_of("auto", None),
        "The date columns from which to derive more columns, such as the weekday, the month and "
        'the time between two dates. "auto" takes every date column, and None takes none.',
    )
    text_features: Any = setting(
        "auto",
        COLUMN.listed().or_one_of("auto", None),
        'The columns to read as text too, by their words and character n-grams. "auto" takes '
        "prose, and short strings whose spelling helps to predict the target. None takes none.",
    )

    def __setattr__(self, name: str, value: Any) -> None:
        # Not `frozen=True`, which the estimators that inherit these fields could not undo.
        if name in vars(self):
            raise FrozenInstanceError(f"Settings never change: use `replace` to set {name}.")
        super().__setattr__(name, value)


AnySettings = TypeVar("AnySettings", bound=Settings)


def seeded(settings: AnySettings) -> AnySettings:
    """A checked copy that has a definite seed."""
    check(settings)
    values = values_of(settings)
    if settings.random_state is None:
        values["random_state"] = secrets.randbits(31)
    return replace(settings, **values)


def seed_of(settings: Settings) -> int:
    assert settings.random_state is not None, "settings must be seeded() first"
    return settings.random_state


def with_auto(settings: AnySettings, **choices: Any) -> AnySettings:
    """A copy in which those of these settings that are "auto" take the given values."""
    chosen = {name: value for name, value in choices.items() if getattr(settings, name) == "auto"}
    return replace(settings, **chosen)
