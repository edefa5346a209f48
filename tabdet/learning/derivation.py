"""Choosing the columns that a fit derives from dates and text, and adding them to its tables."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import torch
from torch import Tensor

from tabdet.derived import dates
from tabdet.derived.base import Derivation, TextDerivation
from tabdet.derived.columns import Derived
from tabdet.derived.crosses import Cross, Relative
from tabdet.derived.statistics import Terms
from tabdet.derived.text_column import TextColumn
from tabdet.derived.text_components import TextComponents
from tabdet.derived.text_statistics import GRAMS, MOST_OUTPUTS, WORDS, TextStatistics
from tabdet.derived.widening import widened
from tabdet.learning.prepare import Setup
from tabdet.objectives import supervised
from tabdet.settings import seed_of
from tabdet.table import quantiles

_CYCLES, _CYCLES_FOR_FORECASTS = 0.9, 1.9


class DatesAndText:
    """A warm start has the columns of the model that it continues, and fine-tuning adds only
    statistics to the pretrainer's. What is learnt of a column serves every call of `setup_with`."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._inherited = setup, Derived.of(0, setup.inherited_derivations)
        self._is_fresh = setup.recipe.warm_start is None and setup.recipe.pretrained is None
        self._columns: dict[int, TextColumn] = {}
        self._steps: dict[int, list[TextDerivation]] = {}
        self._seen: dict[Derivation, list[Tensor]] = {}
        # Not `cached_property`, whose lock would block workers that are threads of one process.
        self._terms = cache(partial(_terms_of_constant, setup))
        if not self._is_fresh:
            _check_inherited(setup, self._inherited)
        self._date_columns, self.text_columns = self._choose_dates(), self._choose_text()
        self._of_dates = _of_dates(setup, self._date_columns) if self._is_fresh else []

    @property
    def sure_text_columns(self) -> list[int]:
        """The text columns that need no trial."""
        is_free = self._is_fresh and self._setup.settings.text_features == "auto"
        return [at for at in self.text_columns if not is_free or self._column(at).is_prose]

    def has_parts(self, parts: Collection[int]) -> bool:
        calendars = (each for each in self._of_dates if isinstance(each, dates.Calendar))
        return any(each.only(parts).width for each in calendars)

    def setup_with(
        self, text_columns: Sequence[int], parts: Collection[int] = dates.PARTS
    ) -> Setup:
        """`parts` are those of the calendar. Crosses are left for later."""
        texts = [step for at in text_columns for step in self._of_text(at)]
        texts.sort(key=lambda step: step.uses_targets)  # A pretrainer has just the first.
        data = widened(self._setup.data, texts, self._seen, self._columns)
        others = self._others(parts)
        for steps in others:
            data = widened(data, steps, {})
        resolved = {"date_features": self._date_columns, "text_features": list(text_columns)}
        settings = replace(self._setup.settings, **resolved)
        derivations = *texts, *chain.from_iterable(others)
        return replace(self._setup, settings=settings, data=data, derivations=derivations)

    def _choose_text(self) -> list[int]:
        settings = self._setup.settings
        if not self._is_fresh:
            return self._inherited.columns_by_setting()["text_features"]
        if settings.text_features != "auto":
            return list(settings.text_features or ())
        listed, schema = settings.categorical_features or (), self._setup.encoding.schema
        return [at for at in schema.open_ended if at not in listed and self._may_pay(at)]

    def _choose_dates(self) -> list[int]:
        setup = self._setup
        if not self._is_fresh:
            return self._inherited.columns_by_setting()["date_features"]
        if setup.settings.date_features != "auto":
            return list(setup.settings.date_features or ())
        kinds = zip(setup.encoding.schema.kinds, setup.constrained, strict=True)
        return [
            at for at, (kind, is_bound) in enumerate(kinds) if kind == "datetime" and not is_bound
        ]

    def _others(self, parts: Collection[int]) -> list[list[Derivation]]:
        """In lists whose steps do not read one another's columns."""
        if not self._is_fresh:
            steps = self._inherited.steps[len(self._inherited.of_text) :]
            return [[step] for step in steps if not isinstance(step, Cross)]
        steps = [
            each.only(parts) if isinstance(each, dates.Calendar) else each
            for each in self._of_dates
        ]
        return [[step for step in steps if step.width]]

    def _of_text(self, at: int) -> list[TextDerivation]:
        if at in self._steps:
            return self._steps[at]
        setup, column, target = self._setup, self._column(at), self._setup.encoding.target
        steps = [step for step in self._inherited.of_text if step.columns == at]
        if self._is_fresh:
            steps.append(TextComponents(at).learn(column.texts, column.is_prose))
        if setup.recipe.warm_start is None and target and target.n_scores <= MOST_OUTPUTS:
            shape = target.n_scores, column.is_prose
            steps += [TextStatistics(at, bags, *shape) for bags in (WORDS, GRAMS)]
        for step in steps if setup.learns_statistics else ():
            if isinstance(step, TextStatistics):
                self._seen[step] = step.learn(column.tokens(), self._terms(), setup.data)
        return self._steps.setdefault(at, steps)

    def _may_pay(self, at: int) -> bool:
        """Prose does. So may names and titles that recur, and any string whose spelling tells of
        the target. Identifiers do not."""
        setup, column = self._setup, self._column(at)
        if column.is_prose or setup.encoding.target is None:
            return column.has_words
        if column.has_words and 10 * column.n_known >= column.n_rows:
            return True
        trains = torch.stack([fold.train for fold in setup.data.folds[: setup.data.n_members]])
        return column.predicts_unseen_texts(self._terms(), trains.any(0))

    def _column(self, at: int) -> TextColumn:
        if at not in self._columns:
            self._columns[at] = TextColumn(self._setup.data.table, at)
        return self._columns[at]


def with_dates_and_text(setup: Setup) -> Setup:
    """The setup with those columns added, without any trial."""
    deriving = DatesAndText(setup)
    return deriving.setup_with(deriving.text_columns)


def _terms_of_constant(setup: Setup) -> Terms:
    return Terms.at(supervised.build(setup.encoding.target, setup.data, setup.settings)[0])


def _of_dates(setup: Setup, columns: list[int]) -> list[Derivation]:
    if not columns:
        return []
    sample = quantiles.sampled_columns(setup.data.table, seed_of(setup.settings))
    n_cycles = _CYCLES if setup.data.time is None else _CYCLES_FOR_FORECASTS
    is_cyclic = setup.recipe.family.takes_cycles
    calendars = [dates.calendar(at, sample[at], n_cycles, is_cyclic) for at in columns]
    if setup.is_additive:
        return [*calendars]
    return [*calendars, *dates.differences(columns, sample, setup.interactions.allows)]


def _check_inherited(setup: Setup, inherited: Derived) -> None:
    for name, used in inherited.columns_by_setting().items():
        given = getattr(setup.settings, name)
        differing = set() if given == "auto" else set(used).symmetric_difference(given or ())
        # A listed date may have given no column, as when it spans no cycle. Text always gives some.
        if differing & set(used) or (differing and name == "text_features"):
            raise ValueError(
                f"{name} differs from that of the pretrainer or earlier fit, whose columns this "
                'fit keeps. Leave it at "auto", or fit afresh.'
            )
    n_crosses = sum(isinstance(step, Cross | Relative) for step in inherited.steps)
    if n_crosses and (most := setup.settings.n_crosses) != "auto" and n_crosses > most:
        raise ValueError(f"n_crosses is {most}, but warm_start continues a model with {n_crosses}.")
    if not setup.learns_statistics and any(step.uses_targets for step in inherited.steps):
        warnings.warn(
            "warm_start has far fewer rows than this model's statistics of text and crosses were "
            "learnt from, so it keeps them. Any of those rows that is here again sees its own "
            "target, so scores and intervals may be too optimistic. Pass all rows, or only new "
            "ones.",
            stacklevel=1,
        )
