"""Which rows a fit validates on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any

from tabdet.learning import outcome_checks, validation_warnings
from tabdet.objectives.problem import Data
from tabdet.objectives.queries import Queries
from tabdet.parallel import workers
from tabdet.settings import AnySettings, seed_of
from tabdet.table import folds
from tabdet.table.columns import open_table
from tabdet.table.encoding import Encoding
from tabdet.table.ranges import Ranges
from tabdet.table.rows import read_times
from tabdet.table.schema import Schema
from tabdet.table.table import Rows, Table
from tabdet.table.target import RANKING, SURVIVAL


def split(
    settings: AnySettings,
    resolve_folds: Callable[[AnySettings, int, bool], AnySettings],
    encoding: Encoding,
    data: Data,
    rows: Rows,
    seen: Ranges | None,
) -> tuple[AnySettings, Data]:
    """`data` with its folds, and the settings as a family's `resolve_folds` leaves them.

    `seen` are the ranges of the rows that a warm start has trained on.
    """
    table, n_rows = data.table, workers.count(len(data.table))
    splits_rows = not data.eval_sets and settings.validation_fraction is not None
    time = _time_position(getattr(settings, "time_column", None), encoding, table, rows)
    task = encoding.target.task if encoding.target else None
    ranks, informative = task == RANKING, outcome_checks.informative_rows(table, task)
    if settings.inner_cv is not None:
        if not splits_rows or time is not None:
            raise ValueError(
                "inner_cv cannot go with an eval_set, a time_column or validation_fraction=None."
            )
        n_members = None if settings.n_members == "auto" else int(settings.n_members)
        labelled = replace(table, target=table.target[:, 1:]) if task == SURVIVAL else table
        chosen = folds.by_splitter(settings.inner_cv, labelled, rows, n_members)
        validation_warnings.check_splitter_fold(table, chosen[-1], ranks)
        settings = resolve_folds(settings, n_rows, True)
        return replace(settings, n_members=len(chosen)), replace(data, folds=chosen)
    settings = resolve_folds(settings, n_rows, splits_rows)
    n_members, share = int(settings.n_members), float(settings.validation_fraction or 0)
    if not splits_rows:
        chosen = folds.whole(table, n_members)
    elif time is not None:
        after = ((seen and seen[time]) or [-inf])[-1]
        times = table.values[:, time].double()
        if ranks:
            times = Queries(table.units).highest_by_row(times)  # So each query stays whole.
        chosen = folds.by_time(table, times, n_members, share, after, informative)
    else:
        tasks = [] if encoding.target is None else encoding.target.each_task
        stratify = len(tasks) == 1 and tasks[0].is_classification
        if informative is not None and table.groups is not None:
            informative = Queries(table.groups).highest_by_row(informative.double())
        chosen = folds.by_keys(table, seed_of(settings), n_members, share, stratify, informative)
        validation_warnings.check_drawn_fold(table, chosen[0], ranks)
    if chosen[0].valid is None:
        settings = replace(settings, validation_fraction=None)
    return settings, replace(data, folds=chosen, refits=len(chosen) > n_members, time=time)


def dates_validated_at_random(data: Data, schema: Schema) -> list[int]:
    """The columns of dates in which most validation rows are no later than the training rows."""
    if data.stop_set is None or data.refits:
        return []
    fold, found = data.folds[-1], []
    for column in [at for at, kind in enumerate(schema.kinds) if kind == "datetime"]:
        dates = data.table.values[:, column]
        valid = (
            data.eval_sets[data.stop_set].values[:, column] if data.eval_sets else dates[fold.valid]
        )
        latest = workers.highest(dates[fold.train & (dates == dates), None])
        if 2 * workers.count(int((valid > latest).sum())) < workers.count(len(valid)):
            found.append(column)
    return found


def _time_position(setting: Any, encoding: Encoding, table: Table, rows: Rows) -> int | None:
    if setting is None:
        return None
    schema, X = encoding.schema, encoding.offset_columns.remove(rows.X)
    position = schema.position_of(setting, "time_column", X)
    column = open_table(X).read(schema.positions_in(X)[position], table.kept)
    read_times(replace(column, declared=schema.kinds[position] == "category"))
    return position
