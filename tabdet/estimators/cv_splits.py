"""The folds of `cross_validate`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
import torch
from sklearn import model_selection
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from tabdet.objectives.queries import Queries
from tabdet.table import copies
from tabdet.table.columns import Columns, open_table, take_rows
from tabdet.table.folds import split_kept_rows
from tabdet.table.keys import Content, level_hashes, row_keys
from tabdet.table.lookup import find_position
from tabdet.table.matrix import Values
from tabdet.table.rows import read_groups, read_offset, read_times
from tabdet.table.table import Rows

Split = tuple[np.ndarray, np.ndarray]


def splits_for(
    cv: Any,
    rows: Rows,
    y: np.ndarray,
    keep: np.ndarray,
    stratify: bool,
    seed: int,
    times: Callable[[], np.ndarray] | None,
    whole_groups: bool = False,
) -> list[Split]:
    """Train and test indices into all rows. Only the rows in `keep` are split, and `y` and `times`
    hold only those. `stratify` goes by the last column of `y`."""
    kept, labels = np.flatnonzero(keep), y[:, -1] if stratify or y.shape[1] == 1 else y
    queries = torch.tensor(read_groups(rows.groups, len(keep), keep)) if whole_groups else None
    if isinstance(cv, Integral) and times is not None:
        own = torch.tensor(times())
        own = own if queries is None else Queries(queries).highest_by_row(own)
        found = _by_time(int(cv), own.numpy())
    elif isinstance(cv, Integral):
        name = "Stratified" * stratify + "Group" * (rows.groups is not None) + "KFold"
        splitter = getattr(model_selection, name)(cv, shuffle=True, random_state=seed)
        if rows.groups is None:
            found = _keeping_copies_together(splitter, _units(rows, y, keep).numpy(), labels)
        else:
            found = split_kept_rows(splitter, kept, labels, rows.groups, keep)
    elif hasattr(cv, "split") and not isinstance(cv, str):
        X = rows.X if keep.all() else take_rows(rows.X, kept)
        found = split_kept_rows(cv, X, labels, rows.groups, keep)
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        among_kept = np.where(keep, keep.cumsum() - 1, -1)
        given = [[among_kept[part] for part in split] for split in cv]
        found = [(train[train >= 0], test[test >= 0]) for train, test in given]
    else:
        raise ValueError(f"cv must be a number of folds, a splitter or pairs of rows, not {cv!r}.")
    if not found or not all(len(train) and len(test) for train, test in found):
        raise ValueError("cv must give folds that have training and test rows.")
    if queries is not None and any(np.isin(queries[b], queries[a]).any() for a, b in found):
        raise ValueError("For ranking, cv must keep each query whole, as GroupKFold does.")
    if not isinstance(cv, Integral):
        units = _units(rows, y, keep)
        units = units if queries is None else Queries(queries).contents(units)
        _warn_of_copies(units.numpy(), found)
    return [(kept[train], kept[test]) for train, test in found]


def rows_in(X: Any) -> int:
    """X may also be one column, such as the documents that a pipeline turns into numbers."""
    shape = Columns(X, "X").shape
    return shape[0] if len(shape) == 1 and shape[0] else open_table(X).shape[0]


def times_seen_by(estimator: Any, X: Any, y: Any, keep: np.ndarray) -> np.ndarray:
    """Read the `time_column`. In a pipeline it is looked up after the earlier steps have run."""
    if isinstance(estimator, Pipeline):
        X = clone(estimator[:-1]).fit_transform(X, y) if len(estimator) > 1 else X
        return times_seen_by(estimator[-1], X, y, keep)
    table = open_table(X)
    position = find_position(estimator.time_column, "time_column", table.names, table.shape[1])
    return read_times(table.read(position, keep))


def _by_time(n_folds: int, times: np.ndarray) -> list[Split]:
    """Each fold tests a stretch of time, and trains on all before it."""
    ordered = np.sort(times)
    starts = np.unique(ordered[len(times) * np.arange(1, n_folds + 1) // (n_folds + 1)])
    if n_folds < 2 or len(starts) < n_folds or starts[0] == ordered[0]:
        raise ValueError(
            f"time_column has too few different values for {n_folds} folds, or cv < 2."
        )
    stretch = np.searchsorted(starts, times, side="right")
    return [
        (np.flatnonzero(stretch <= n), np.flatnonzero(stretch == n + 1)) for n in range(n_folds)
    ]


def _keeping_copies_together(splitter: Any, units: np.ndarray, labels: np.ndarray) -> list[Split]:
    """Split the first row of each set of duplicates, and put the others in the same fold."""
    _, firsts, inverse = np.unique(units, return_index=True, return_inverse=True)
    original, originals = firsts[inverse], np.sort(firsts)
    splits = splitter.split(originals, labels[originals])
    tested = [np.isin(original, originals[test]) for _, test in splits]
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in tested]


def _warn_of_copies(units: np.ndarray, splits: list[Split]) -> None:
    n_copied = sum(np.isin(units[test], units[train]).sum() for train, test in splits)
    share = n_copied / sum(len(test) for _, test in splits)
    if share > copies.HARMLESS_SHARE:
        warnings.warn(
            f"{share:.0%} of the test rows of cv have a copy among their training rows, so the "
            "scores are too optimistic. With a number as cv, copies stay together.",
            stacklevel=4,
        )


def _units(rows: Rows, y: np.ndarray, keep: np.ndarray) -> torch.Tensor:
    """See `copies.units`. No schema is inferred, since a pipeline may take any X."""
    values, is_category = _as_numbers(Columns(rows.X, "X"), keep)
    arrays = {"target": y, "offset": read_offset(rows.offset, len(keep), keep)}
    parts = {name: None if own is None else torch.tensor(own) for name, own in arrays.items()}
    with_values = {"values": Content.of(values)} | parts
    return copies.units(with_values, row_keys(with_values), is_category)


def _as_numbers(table: Columns, keep: np.ndarray) -> tuple[Values, list[bool]]:
    """The rows in `keep`, and which columns are categories."""
    n_columns = table.shape[1] if len(table.shape) == 2 else 1
    is_category = [False] * n_columns
    with suppress(ValueError):  # A fit says what is wrong, if anything is.
        if compact := table.compact(range(n_columns), keep):
            return compact[0], is_category
    values = np.zeros((np.count_nonzero(keep), n_columns))
    for position, own in enumerate(values.T):
        with suppress(TypeError, ValueError):
            column = table.read(position, keep)
            is_category[position] = column.declared or "category" in column.kinds
            if column.kinds in ({"number"}, {"datetime"}, {"duration"}):
                own[:] = column.numbers()
            else:
                texts, codes = column.factorize_rows()
                own[:] = level_hashes(torch.from_numpy(codes), texts).numpy()
    return torch.from_numpy(values), is_category
