"""What each feature of a forest is called, and how its values read in the columns' own units."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np

from tabdet.derived.crosses import Cross, Relative
from tabdet.derived.dates import PLAIN, SINE, WEEKDAY, Calendar, Difference
from tabdet.derived.text_components import TextComponents
from tabdet.derived.text_statistics import GRAMS, TextStatistics
from tabdet.table.digests import Digest
from tabdet.table.encoding import Encoding
from tabdet.table.levels import is_named
from tabdet.table.target import RANKING, SURVIVAL, Target
from tabdet.trees.features import PRODUCT, SUM, Lookup
from tabdet.trees.forest import Forest

# Each calendar part's name, and the number that people count it from.
_PARTS = (
    *(("hour", 0), ("weekday", 0), ("day of month", 1)),
    *(("month", 1), ("day of year", 1), ("week of month", 1)),
)
_WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
_PERIODS = {3600: "hour", 21_600: "6 hours", 86_400: "day", 604_800: "week"}
_TIMES = {"datetime": np.datetime64, "duration": np.timedelta64}
_SECONDS_THAT_FIT_NANOSECONDS = 9e9


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    kind: str
    columns: tuple[str, ...]  # of X
    holds: str = "number"  # or "datetime" or "duration", which the model has in seconds
    levels: tuple[str, ...] = ()
    # (levels + 1,): the model's number for each level, and then for missing and unseen ones
    by_level: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_ordered: bool = False
    factor: float = math.nan  # of a sum's second term
    scale: float = 1.0  # An own value is the model's times `scale`, plus `shift`.
    shift: float = 0.0

    def value(self, number: float) -> Any:
        """One of the model's finite numbers in own units."""
        # A ratio may be infinite, and must then still be above every threshold.
        own = min(max(number * self.scale + self.shift, -sys.float_info.max), sys.float_info.max)
        return as_time(own, self.holds) if self.holds in _TIMES else own

    def span(self, number: float) -> Any:
        """The same for a distance between two numbers."""
        own = number * self.scale
        return as_time(own, "duration") if self.holds in _TIMES else own


def as_time(seconds: float, kind: str) -> Any:
    """A NumPy date or duration, in nanoseconds if it needs and fits them."""
    if seconds % 1 and abs(seconds) < _SECONDS_THAT_FIT_NANOSECONDS:
        return _TIMES[kind](math.floor(Fraction(seconds) * 10**9), "ns")
    return _TIMES[kind](math.floor(seconds), "s")


def column_names(encoding: Encoding) -> list[str]:
    """Of all columns of X."""
    columns = encoding.columns
    return list(columns.names or (f"column {at}" for at in range(len(columns.kinds))))


def output_names(target: Target) -> list[str]:
    """Of the raw scores. Two classes share one, which is the second's log odds."""
    if target.classes is not None:
        return [str(label) for label in target.classes[-target.n_scores :]]
    if target.tasks and not target.is_multilabel:
        by_task = enumerate(map(output_names, target.tasks))
        return [f"target {at}: {name}" for at, names in by_task for name in names]
    if target.task in (RANKING, SURVIVAL):
        return ["score" if target.task == RANKING else "risk"]
    return ["target"] if target.flat else [f"target {at}" for at in range(target.n_scores)]


def features_of(forest: Forest, encoding: Encoding) -> list[Feature]:
    """In the forest's order."""
    assert encoding.target is not None
    outputs, features = output_names(encoding.target), forest.binner.features
    suffixes = [f" for {name}" for name in outputs] if len(outputs) > 1 else [""]
    inputs = _inputs(encoding)
    for step in forest.derived.steps:
        inputs += _derived(step, [inputs[at] for at in step.columns.tolist()], suffixes)
    found = [inputs[at] for at in features.numbers.tolist()]
    for _ in features.lookups:
        lookup = features.lookup(len(found))
        found.append(_looked_up(inputs[lookup.column], lookup, suffixes))
    pairs = zip(features.pairs.tolist(), features.pair_factors.tolist(), strict=True)
    return found + [_pair(how, inputs[a], inputs[b], *factors) for (how, a, b), factors in pairs]


def _inputs(encoding: Encoding) -> list[Feature]:
    schema, names, found = encoding.schema, column_names(encoding), []
    for at, (kind, levels) in enumerate(zip(schema.kinds, schema.levels, strict=True)):
        name = names[encoding.offset_columns.position_in_x(at)]
        if at in schema.ordered:
            found.append(_ordered(Feature(name, "ordered", (name,)), levels))
        elif kind == "category":
            found.append(Feature(name, kind, (name,), levels=tuple(map(_level_name, levels))))
        else:
            found.append(Feature(name, kind, (name,), holds=kind))
    return found


def _level_name(level: str) -> str:
    return level if is_named(level) else f"<rare {Digest.from_level(level).hash:x}>"


def _ordered(feature: Feature, levels: tuple[str, ...]) -> Feature:
    positions = np.append(np.arange(len(levels)), np.nan)
    return replace(feature, levels=levels, by_level=positions, is_ordered=True)


def _looked_up(column: Feature, lookup: Lookup, suffixes: Sequence[str]) -> Feature:
    column = replace(column, by_level=lookup.values.numpy())
    if lookup.output < 0:
        return column
    name = f"target statistic of {column.name}{suffixes[lookup.output]}"
    return replace(column, name=name, kind="statistic")


def _derived(step: Any, parts: Sequence[Feature], suffixes: Sequence[str]) -> list[Feature]:
    columns, first, last = _columns_of(parts), parts[0].name, parts[-1].name
    if isinstance(step, Calendar):
        return [_calendar_part(parts[0], part, form) for part, form in step.parts.tolist()]
    if isinstance(step, Difference):
        return [Feature(f"{last} - {first}", "difference", columns, holds="duration")]
    if isinstance(step, Relative):
        name = f"{first} {'/' if step.is_ratio else '-'} its median by {last}"
        return [Feature(name, "relative", columns)]
    if isinstance(step, Cross):
        factors = [
            f"{part.name} by {_PERIODS.get(period, f'{period} s')}" if period else part.name
            for part, period in zip(parts, step.periods.tolist(), strict=True)
        ]
        name = f"cross of {' & '.join(factors)}" + f" ± {int(step.reach)}" * bool(step.reach)
        return [Feature(name + suffix, "cross", columns) for suffix in suffixes]
    if isinstance(step, TextComponents):
        names = [f"length of {first}", *(f"component {n} of {first}" for n in range(1, step.width))]
    else:
        assert isinstance(step, TextStatistics)
        score = f"{'n-gram' if step.bags == GRAMS else 'word'} score of {first}"
        summaries = ("", "highest ", "lowest ")[: int(step.n_summaries)]
        scored = suffixes[: step.values.shape[1]]
        names = [summary + score + suffix for suffix in scored for summary in summaries]
    return [Feature(name, "text", columns) for name in names]


def _calendar_part(date: Feature, part: int, form: int) -> Feature:
    name, first = _PARTS[part]
    plain = Feature(f"{name} of {date.name}", "calendar", date.columns, shift=first)
    if form != PLAIN:
        return replace(plain, name=f"{'sin' if form == SINE else 'cos'}({plain.name})", shift=0)
    return _ordered(plain, _WEEKDAYS) if part == WEEKDAY else plain


def _pair(operation: int, a: Feature, b: Feature, of_a: float, of_b: float) -> Feature:
    """The model scales both terms. Here the first one is as it is, and the threshold makes up."""
    columns, first, second = _columns_of([a, b]), _as_term(a), _as_term(b)
    if operation == PRODUCT:
        return Feature(f"{first} * {second}", "product", columns, scale=1 / of_a / of_b)
    if operation != SUM:
        return Feature(f"{first} / {second}", "ratio", columns, scale=of_b / of_a)
    factor, holds = of_b / of_a, "number"
    if factor == -1 and a.kind == b.kind and a.kind in _TIMES:
        first, second, holds = a.name, b.name, "duration"
    times = "" if abs(factor) == 1 else f"{abs(factor):.4g} * "
    name = f"{first} {'-' if factor < 0 else '+'} {times}{second}"
    return Feature(name, "sum", columns, holds, factor=factor, scale=1 / of_a)


def _as_term(feature: Feature) -> str:
    """A name for the very number that the model has."""
    if feature.holds in _TIMES:
        return f"seconds({feature.name})"
    if feature.is_ordered:
        return f"position({feature.name})"
    if feature.shift:
        return f"({feature.name} - {feature.shift:g})"
    return feature.name if feature.kind == "number" else f"({feature.name})"


def _columns_of(parts: Sequence[Feature]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(column for part in parts for column in part.columns))
