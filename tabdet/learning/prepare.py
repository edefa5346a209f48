"""From a user's rows to what a learner starts from: encoded tables, folds and settings."""

from __future__ import annotations

import copy
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
import torch

from tabdet.derived.base import Derivation
from tabdet.files.file_rows import FileRows
from tabdet.learning import (
    column_settings,
    outcome_checks,
    validation,
    validation_warnings,
    warm_start,
)
from tabdet.learning.family import Family
from tabdet.learning.fitted import Fitted
from tabdet.learning.interactions import Interactions, has_stumps
from tabdet.objectives import positive_class
from tabdet.objectives.problem import Data
from tabdet.parallel import workers
from tabdet.parallel.process_group import ProcessGroup
from tabdet.settings import seeded, values_of
from tabdet.table.encoding import Encoding, learn_encoding
from tabdet.table.matrix import dense
from tabdet.table.offset_columns import BY_POSITION, OffsetColumns
from tabdet.table.ranges import ranges_of
from tabdet.table.table import Rows, Table
from tabdet.version import __version__


class Recipe(NamedTuple):
    """What the user asked for, apart from the data."""

    family: Family
    task: str | None
    settings: Any
    warm_start: Fitted | None = None
    pretrained: Fitted | None = None
    is_additive: bool = False  # for a blend, whose own settings do not say so

    @property
    def has_functions(self) -> bool:
        return _has_functions(list(values_of(self.settings).values()))


class Hardware(NamedTuple):
    """Where a fit runs. None of it changes the model."""

    device: torch.device = torch.device("cpu")
    group: ProcessGroup | None = None
    float32_device: torch.device | None = None  # MPS, which can run only a network's native passes


@dataclass(frozen=True, eq=False)
class Setup:
    recipe: Recipe
    hardware: Hardware
    # With the seed and the folds resolved. Positions count the columns without the offset's.
    settings: Any
    encoding: Encoding
    data: Data
    origin: dict[str, Any]  # see `Fitted`
    # Turns the columns that other settings name into positions, as was done for `settings`.
    locate: Callable[[Any], Any]
    derivations: tuple[Derivation, ...] = ()  # of the columns that `data` has beside those of X

    @property
    def n_levels(self) -> tuple[int, ...]:
        """For each column of `data`. Derived ones are numbers."""
        return self.encoding.schema.n_levels + (0,) * len(self.data.added.sources)

    @property
    def constrained(self) -> list[int]:
        """For each column of X, its entry of `monotonic_cst`."""
        return column_settings.directions(
            getattr(self.settings, "monotonic_cst", None), self.encoding.schema
        )

    @property
    def interactions(self) -> Interactions:
        return Interactions(getattr(self.settings, "interaction_cst", None), self.data.n_columns)

    @property
    def is_additive(self) -> bool:
        return self.recipe.is_additive or has_stumps(vars(self.settings))

    @property
    def inherited_derivations(self) -> list[Derivation]:
        """Copies of those of the model to continue, or of the pretrainer."""
        start = self.recipe.warm_start or self.recipe.pretrained
        return [] if start is None else copy.deepcopy(start.derived.steps)

    @property
    def learns_statistics(self) -> bool:
        """A warm start learns those of derived columns anew, unless it has far fewer rows."""
        return 4 * self.origin["n_rows"] >= 3 * self.origin["most_rows"]

    @property
    def stops_early(self) -> bool:
        return self.data.stop_set is not None and self.settings.patience is not None

    @property
    def has_new_rows(self) -> bool:
        """Whether a warm start has other rows than the fit that it continues."""
        earlier = self.recipe.warm_start
        return earlier is not None and earlier.origin["data"] != self.origin["data"]

    def with_dense_tables(self) -> Setup:
        table, *others = (replace(own, values=dense(own.values)) for own in self.data.tables)
        eval_sets = dict(zip(self.data.eval_sets, others, strict=True))
        return replace(self, data=replace(self.data, table=table, eval_sets=eval_sets))

    def earlier_module(self) -> Any:
        """A copy of a warm start's module as its training left it, with a member for each fold."""
        if (earlier := self.recipe.warm_start) is None:
            return None
        module: Any = copy.deepcopy(earlier.module)
        module.derived.assign(0, [])  # In training, the tables hold those columns.
        if "center" in earlier.origin:
            module.center.copy_(module.center.new_tensor(earlier.origin["center"]))
        if earlier.sets is not None:  # Training never saw the calibration.
            module.center.zero_()
            module.unit.fill_(1.0)
        members = [*range(self.data.n_members)] * 2
        return module._of_members(members) if self.data.refits else module

    def as_reported(self, resolved: Any) -> dict[str, Any]:
        """A learner's settings, with positions that count the columns of X again."""
        values, offsets = values_of(resolved), self.encoding.offset_columns
        given = BY_POSITION if offsets.positions else ["categorical_features", "interaction_cst"]
        values |= {name: getattr(self.recipe.settings, name) for name in given if name in values}
        for name in ("date_features", "text_features"):
            used = getattr(self.settings, name)
            values[name] = [column_settings.name_in_x(self.encoding, at) for at in used]
        return values


def prepare(recipe: Recipe, rows: Rows, eval_sets: dict[str, Rows], hardware: Hardware) -> Setup:
    recipe = recipe.family.reconcile(recipe)
    family, earlier, settings = recipe.family, recipe.warm_start, recipe.settings
    if earlier is not None:
        settings = warm_start.continued(settings, earlier.settings, family.fixed, family.inherited)
    settings = seeded(settings)
    if hardware.group is not None:  # Without a random_state, each worker has drawn its own.
        settings = replace(settings, random_state=hardware.group.gather(settings.random_state)[0])
    if isinstance(rows.X, FileRows):
        rows, settings = read_files(recipe._replace(settings=settings), rows.X)
    offsets = OffsetColumns.find(getattr(settings, "offset_column", None), rows.X)
    if offsets.positions and rows.offset is not None:
        raise ValueError("Pass either offset or offset_column, not both.")
    categorical_features = offsets.narrow_settings(settings).categorical_features
    encoding, table = _encode(recipe, rows, offsets, categorical_features)
    locate = partial(_located, encoding, rows.X)
    settings = locate(settings)
    eval_sets = {
        name: own.X.read(recipe.task, None, encoding.columns)[0]
        if isinstance(own.X, FileRows)
        else own
        for name, own in eval_sets.items()
    }
    data = Data(table, encoding.read_eval_sets(eval_sets), [])
    outcome_checks.check_tables(data, recipe.task)
    seen = None if earlier is None else earlier.origin.get("ranges")
    settings, data = validation.split(settings, family.resolve_folds, encoding, data, rows, seen)
    outcome_checks.check_folds(data, recipe.task)
    validation_warnings.check_eval_sets(data, encoding)
    origin = _origin(recipe, data, encoding)
    setup = Setup(recipe, hardware, settings, encoding, data, origin, locate)
    _check_positive_class(setup)
    if earlier is not None:
        warm_start.check_rows(settings, earlier, data, setup.has_new_rows)
    return setup


def read_files(recipe: Recipe, files: FileRows) -> tuple[Rows, Any]:
    """The rows, and the recipe's settings with a text file's columns of codes as categories."""
    start, settings = recipe.warm_start or recipe.pretrained, recipe.settings
    rows, codes = files.read(recipe.task, settings, start.encoding.columns if start else None)
    return rows, replace(settings, categorical_features=codes) if codes else settings


def _check_positive_class(setup: Setup) -> None:
    target, settings = setup.encoding.target, setup.settings
    if target is not None and target.has_classes:
        metrics = positive_class.one_sided([settings.stopping_metric, *(settings.metrics or ())])
        y = setup.data.table.target.numpy()
        positive_class.warn_if_unclear(metrics, target, y, any(setup.constrained))


def _has_functions(value: Any) -> bool:
    """Also within a blend's candidates."""
    if hasattr(value, "get_params") and not callable(value):
        value = value.get_params(deep=False)
    if isinstance(value, dict | list | tuple):
        return any(map(_has_functions, value.values() if isinstance(value, dict) else value))
    return callable(value)


def _located(encoding: Encoding, X: Any, settings: Any) -> Any:
    offsets = encoding.offset_columns
    settings, X = offsets.narrow_settings(settings), offsets.remove(X)
    return column_settings.by_position(settings, encoding, X)


def _encode(
    recipe: Recipe, rows: Rows, offsets: OffsetColumns, categorical_features: Any
) -> tuple[Encoding, Table]:
    if recipe.warm_start is not None:
        earlier = recipe.warm_start.encoding
        schema = earlier.schema.inherited_by(offsets.remove(rows.X), categorical_features)
        encoding = Encoding(schema, earlier.target, offsets)
        return encoding, encoding.read(rows, "the model to continue", allow_extra=False)
    inherited = recipe.pretrained.encoding.schema if recipe.pretrained else None
    if inherited and set(inherited.names or ()) & set(offsets.names or ()):
        raise ValueError("The pretrainer has the offset_column as an input: pretrain without it.")
    return learn_encoding(rows, recipe.task, categorical_features, inherited, offsets)


def _origin(recipe: Recipe, data: Data, encoding: Encoding) -> dict[str, Any]:
    start, schema = recipe.warm_start, encoding.schema
    earlier = {} if start is None else start.origin
    # Bins and scales stay those of the first fit, while `ranges` grow with each.
    first_ranges = earlier.get("first_ranges", earlier.get("ranges"))
    return {
        "data": data.table.digest(),
        "n_rows": (n_rows := workers.count(len(data.table))),
        "most_rows": max(n_rows, earlier.get("most_rows", 0)),  # of this fit and those it continues
        "eval_sets": [table.digest() for table in data.eval_sets.values()],
        "has_offset": data.table.offset is not None,
        "ranges": ranges_of(data.table, schema, earlier.get("ranges")),
        **({"first_ranges": first_ranges} if start else {}),
        "random_dates": validation.dates_validated_at_random(data, schema),
        "warm_start": start and start.fingerprint,
        "pretrainer": recipe.pretrained and recipe.pretrained.fingerprint,
        "versions": {
            "tabdet": __version__,
            "python": platform.python_version(),
            **{each.__name__: str(each.__version__) for each in (torch, numba, np)},
        },
    }
