"""Fitting a TabNet's unfitted `pretrainer` on the rows of the TabNet's own fit."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any

import torch
from sklearn.base import clone

from tabdet.estimators.base import TableEstimator
from tabdet.files.file_rows import FileRows
from tabdet.learning.derivation import with_dates_and_text
from tabdet.learning.fitted import Fitted
from tabdet.learning.prepare import Hardware, Recipe, prepare, read_files
from tabdet.settings import check
from tabdet.table.offset_columns import BY_POSITION, OffsetColumns
from tabdet.table.table import Rows
from tabdet.tabnet.learner import PRETRAINING, TABNET
from tabdet.tabnet.settings import (
    Architecture,
)


def fitted_copy(pretrainer: Any, owner: TableEstimator, settings: Any, data: Any) -> Any:
    """`settings` are those of `owner`'s fit, and `data` is its `TableDataModule`. If that names a
    file, it keeps the rows that are read here."""
    given = data.rows
    if isinstance(given.X, FileRows):
        given, settings = read_files(Recipe(TABNET, owner._task, settings), given.X)
        data.rows = Rows(replace(data.rows.X, already_read=given))
    offsets = OffsetColumns.find(settings.offset_column, given.X)
    rows = given._replace(X=offsets.remove(given.X).data) if offsets.positions else given
    pretrainer = _with_settings_of(owner, pretrainer, settings.random_state)
    for name in [name for name in BY_POSITION if hasattr(pretrainer, name)]:
        setattr(pretrainer, name, offsets.narrow(name, getattr(pretrainer, name)))
    _dry_run(pretrainer._settings, rows, Recipe(TABNET, owner._task, settings), data)
    return pretrainer.fit(rows.X, sample_weight=rows.sample_weight, groups=rows.groups)


def _with_settings_of(owner: TableEstimator, pretrainer: Any, seed: int | None) -> Any:
    """A copy that takes `owner`'s settings wherever its own are at their defaults."""
    shared = [each.name for each in fields(Architecture)]
    shared += ["categorical_features", "date_features", "text_features"]
    shared += ["validation_fraction", "inner_cv"]
    shared += ["device", "n_jobs", "n_workers", "verbose"]
    shared += ["checkpoint_dir", "checkpoint_interval"]
    own = {name: getattr(owner, name) for name in shared}
    defaults = {each.name: each.default for each in fields(owner)}
    twin = clone(pretrainer)
    for name, value in (own | {"random_state": seed}).items():
        if _is_default(getattr(twin, name), defaults[name]):
            setattr(twin, name, value)
    check(twin)
    return twin


def _is_default(value: Any, default: Any) -> bool:
    return value is None if default is None else value == default


def _dry_run(settings: Any, rows: Rows, fine_tuning: Recipe, data: Any) -> None:
    """Set the fine-tuning up on an untrained encoder, so mistakes show before pretraining."""
    recipe = Recipe(PRETRAINING, None, settings)
    setup = prepare(recipe, rows._replace(y=None, offset=None), {}, Hardware())
    setup = with_dates_and_text(setup)
    network = PRETRAINING.learner(setup.with_dense_tables()).result()
    network.derived.assign(setup.data.n_columns, setup.derivations)
    untrained = Fitted(setup.encoding, network, {}, {}, [], torch.empty(0), None, {}, {})
    recipe = fine_tuning._replace(pretrained=untrained)
    setup = with_dates_and_text(prepare(recipe, data.rows, data.eval_sets, Hardware()))
    TABNET.learner(setup.with_dense_tables())
