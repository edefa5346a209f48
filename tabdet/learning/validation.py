"""Which rows a fit validates on, and warnings where those cannot stand for new rows."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.learning import outcome_checks
from tabdet.learning.column_settings import name_in_x
from tabdet.objectives.problem import Data
from tabdet.objectives.queries import Queries
from tabdet.parallel import workers
from tabdet.settings import AnySettings, seed_of
from tabdet.table import copies, folds, quantiles
from tabdet.table.columns import open_table
from tabdet.table.keys import row_keys
from tabdet.table.matrix import dense
from tabdet.table.ranges import Ranges, n_beyond
from tabdet.table.rows import read_times
from tabdet.table.schema import Schema
from tabdet.table.table import Encoding, Rows, Table, content
from tabdet.table.target import RANKING, SURVIVAL

_ROWS_TO_COMPARE, _CELLS_TO_COMPARE = 2000, 2**22
_FEWEST_VALUES_TO_COMPARE = 10
_CONTENT = "target", "offset"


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
    task, ranks = encoding.target.task if encoding.target else None, _ranks(encoding)
    telling = outcome_checks.telling_rows(table, task)
    if settings.inner_cv is not None:
        if not splits_rows or time is not None:
            raise ValueError(
                "inner_cv cannot go with an eval_set, a time_column or validation_fraction=None."
            )
        n_members = None if settings.n_members == "auto" else int(settings.n_members)
        labelled = replace(table, target=table.target[:, 1:]) if task == SURVIVAL else table
        chosen = folds.by_splitter(settings.inner_cv, labelled, rows, n_members)
        train, valid = chosen[-1]
        if valid is not None:
            _warn_of_copies(_originals(table, ranks), train, valid, "inner_cv's validation rows")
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
        chosen = folds.by_time(table, times, n_members, share, after, telling)
    else:
        tasks = [] if encoding.target is None else encoding.target.each_task
        stratify = len(tasks) == 1 and tasks[0].is_classification
        if telling is not None and table.groups is not None:
            telling = Queries(table.groups).highest_by_row(telling.double())
        chosen = folds.by_keys(table, seed_of(settings), n_members, share, stratify, telling)
        _check_copies(table, chosen[0], ranks)
    if chosen[0].valid is None:
        settings = replace(settings, validation_fraction=None)
    return settings, replace(data, folds=chosen, refits=len(chosen) > n_members, time=time)


def check_eval_sets(data: Data, encoding: Encoding) -> None:
    if not data.eval_sets:
        return
    schema, target = encoding.schema, encoding.target
    labels = [f"column {name_in_x(encoding, at)!r}" for at in range(len(schema.kinds))]
    numbers = [at for at, kind in enumerate(schema.kinds) if kind == "number"]
    has_numbers = target is not None and target.is_regression
    size = min(_ROWS_TO_COMPARE, _CELLS_TO_COMPARE // len(labels))

    def sample(table: Table) -> np.ndarray:
        """(columns, rows)."""
        rows = table.sample(rng.stream(0, "compare"), size)
        parts = [
            dense(table.values[rows])[:, numbers].double(),
            *[table.target[rows]] * has_numbers,
        ]
        return workers.concatenate(torch.cat(parts, 1)).numpy().T

    training = sample(data.table)
    labels = [labels[at] for at in numbers] + ["y"] * (len(training) - len(numbers))
    for name, table in data.eval_sets.items():
        if off := _off_scale(training, sample(table)):
            warnings.warn(
                f"eval_set {name!r} is not on the scale of the training rows, in "
                f"{', '.join(labels[at] for at in off[:5])}, so it gives a wrong stop, scores and "
                "intervals. A Pipeline does not transform an eval_set: do that yourself.",
                stacklevel=1,
            )
    _warn_of_copies_in_eval_set(data, schema, _ranks(encoding))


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


def _off_scale(training: np.ndarray, other: np.ndarray) -> list[int]:
    """The columns that plainly differ. A trend moves some columns, and those not very far."""
    far, odd, n_judged = [], [], 0
    for column, both in enumerate(zip(training, other, strict=True)):
        known, new = map(quantiles.sorted_present, both)
        if min(len(known), len(new)) < _FEWEST_VALUES_TO_COMPARE:
            continue
        # Without their tails, so that an outlier on either side decides nothing.
        wide, narrow = (own[[len(own) // 50, -1 - len(own) // 50]].tolist() for own in (known, new))
        if wide[0] == wide[1]:
            continue
        n_judged += 1
        if 4 * n_beyond(new, known[[0, -1]].tolist(), 1.5) > len(new):
            far.append(column)
        has_shrunk = 0 < narrow[1] - narrow[0] < (wide[1] - wide[0]) / 20
        if has_shrunk or 2 * n_beyond(new, known[[0, -1]].tolist(), 0.0) > len(new):
            odd.append(column)
    return far or (odd if len(odd) > 2 and 2 * len(odd) > n_judged else [])


def _ranks(encoding: Encoding) -> bool:
    return encoding.target is not None and encoding.target.task == RANKING


def _originals(table: Table, ranks: bool) -> Tensor:
    """An item may well recur in new queries, so there only a whole query is a copy."""
    return Queries(table.units).contents(table.originals) if ranks else table.originals


def _check_copies(table: Table, fold: folds.Fold, ranks: bool) -> None:
    if fold.valid is None:
        return
    n_rows, groups = workers.count(len(table)), table.groups
    if groups is not None:
        if copies.n_distinct(groups) < n_rows:  # A group for each row says that none is a copy.
            originals = _originals(table, ranks)
            _warn_of_copies(originals, fold.train, fold.valid, "the held-out groups' rows")
    elif table.originals is not table.keys:  # They are one tensor if no row repeats.
        n_distinct = copies.n_distinct(table.originals)
        if n_rows >= copies.MANY_REPEATS * n_distinct:
            warnings.warn(
                f"The {n_rows:,} rows are taken to be copies of {n_distinct:,}, so the fit "
                "validates on inputs that it has not seen. If new rows will repeat these "
                "instead, pass groups=range(len(X)).",
                stacklevel=1,
            )


def _warn_of_copies_in_eval_set(data: Data, schema: Schema, ranks: bool) -> None:
    training, other = data.table, data.tables[-1]
    parts = {name: [getattr(each, name) for each in (training, other)] for name in _CONTENT}
    first, second = (content(each.values, schema, each.texts) for each in (training, other))
    joined = {"values": first.followed_by(second)} | {
        name: None if any(part is None for part in own) else torch.cat(own)
        for name, own in parts.items()
    }
    trains = torch.arange(len(training) + len(other)) < len(training)
    units = copies.units(joined, row_keys(joined), schema.is_category)
    if ranks:
        units = Queries(torch.cat([training.units, rng.mix(other.units + 1)])).contents(units)
    _warn_of_copies(units, trains, ~trains, f"the rows of eval_set {data.stop_set!r}")


def _warn_of_copies(units: Tensor, train: Tensor, valid: Tensor, what: str) -> None:
    share = copies.n_shared(units, train, valid) / workers.count(int(valid.sum()))
    if share > copies.HARMLESS_SHARE:
        warnings.warn(
            f"{share:.0%} of {what} have a copy among the training rows, so the fit stops late, "
            "and its scores and intervals are too hopeful. Split the rows before copying any.",
            stacklevel=1,
        )
