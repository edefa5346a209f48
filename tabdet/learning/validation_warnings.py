"""Warnings where validation rows cannot stand for new rows: they are copies, or off the scale."""

from __future__ import annotations

import warnings

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.learning.column_settings import name_in_x
from tabdet.objectives.problem import Data
from tabdet.objectives.queries import Queries
from tabdet.parallel import workers
from tabdet.table import copies, folds, quantiles
from tabdet.table.encoding import Encoding, content
from tabdet.table.keys import row_keys
from tabdet.table.matrix import dense
from tabdet.table.ranges import n_beyond
from tabdet.table.schema import Schema
from tabdet.table.table import Table
from tabdet.table.target import RANKING

_ROWS_TO_COMPARE, _CELLS_TO_COMPARE = 2000, 2**22
_FEWEST_VALUES_TO_COMPARE = 10
_CONTENT = "target", "offset"


def check_drawn_fold(table: Table, fold: folds.Fold, ranks: bool) -> None:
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


def check_splitter_fold(table: Table, fold: folds.Fold, ranks: bool) -> None:
    if fold.valid is not None:
        originals = _originals(table, ranks)
        _warn_of_copies(originals, fold.train, fold.valid, "inner_cv's validation rows")


def check_eval_sets(data: Data, encoding: Encoding) -> None:
    if not data.eval_sets:
        return
    schema, target = encoding.schema, encoding.target
    numbers = [at for at, kind in enumerate(schema.kinds) if kind == "number"]
    is_regression = target is not None and target.is_regression
    size = min(_ROWS_TO_COMPARE, _CELLS_TO_COMPARE // len(schema.kinds))

    def sample(table: Table) -> np.ndarray:
        """(columns, rows)."""
        rows = table.sample(rng.stream(0, "compare"), size)
        parts = [dense(table.values[rows])[:, numbers].double()]
        if is_regression:
            parts.append(table.target[rows])
        return workers.concatenate(torch.cat(parts, 1)).numpy().T

    def label(at: int) -> str:
        return f"column {name_in_x(encoding, numbers[at])!r}" if at < len(numbers) else "y"

    training = sample(data.table)
    for name, table in data.eval_sets.items():
        if off := _off_scale(training, sample(table)):
            warnings.warn(
                f"eval_set {name!r} is not on the scale of the training rows, in "
                f"{', '.join(map(label, off[:5]))}, so early stopping, scores and intervals "
                "go wrong. A Pipeline does not transform an eval_set: do that yourself.",
                stacklevel=1,
            )
    _warn_of_copies_in_eval_set(data, schema, target is not None and target.task == RANKING)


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


def _originals(table: Table, ranks: bool) -> Tensor:
    """An item may well recur in new queries, so there only a whole query is a copy."""
    return Queries(table.units).contents(table.originals) if ranks else table.originals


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
            "and its scores and intervals are too optimistic. Split the rows before copying any.",
            stacklevel=1,
        )
