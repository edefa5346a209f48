"""From the user's rows to a `Table`: learnt at fit, and repeated for later rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet.parallel import workers
from tabdet.table import copies
from tabdet.table.columns import count_rows
from tabdet.table.keys import Content, Parts, level_hashes, row_keys
from tabdet.table.matrix import Matrix, Values, as_values
from tabdet.table.offset_columns import OffsetColumns
from tabdet.table.rows import read_groups, read_offset, read_weights
from tabdet.table.schema import Schema, Texts
from tabdet.table.table import Rows, Table, mean_one
from tabdet.table.target import Target


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a fit read its columns and its target. Later data is read the same way."""

    schema: Schema  # of the model's inputs
    target: Target | None
    offset_columns: OffsetColumns = OffsetColumns()

    @property
    def columns(self) -> Schema:
        """Of X as it is given: the inputs, and any columns of the offset."""
        return self.offset_columns.widen_schema(self.schema)

    def read(self, rows: Rows, owner: str, *, allow_extra: bool = True) -> Table:
        rows, n_rows, keep = _begin(rows, self.offset_columns)
        values = self.schema.encode(rows.X, keep, owner=owner, allow_extra=allow_extra)
        y = None if self.target is None else self.target.encode(rows.y, n_rows, keep)
        return _assemble(self.schema, values, y, rows, keep, is_inherited=True)

    def read_eval_sets(self, named: dict[str, Rows]) -> dict[str, Table]:
        tables = {}
        for name, rows in named.items():
            try:
                tables[name] = self.read(rows, "the model")
            except ValueError as error:
                raise ValueError(f"In eval_set {name!r}: {error}") from error
        return tables

    def describe(self) -> list[Any]:
        """What goes into a fingerprint. Column names do not."""
        classes = [] if self.target is None else self.target.class_texts()
        return [self.schema.kinds, self.schema.levels, classes]


def learn_encoding(
    rows: Rows,
    task: str | None,
    categorical_features: Any = None,
    pretrained_schema: Schema | None = None,
    offset_columns: OffsetColumns = OffsetColumns(),  # noqa: B008  # It is frozen.
) -> tuple[Encoding, Table]:
    """A `task` of None leaves `y` unread. `categorical_features` does not count offset columns."""
    rows, n_rows, keep = _begin(rows, offset_columns)
    if pretrained_schema is None:
        schema, values = Schema.infer(rows.X, keep, categorical_features)
    else:
        schema = pretrained_schema.inherited_by(rows.X, categorical_features)
        values = schema.encode(rows.X, keep, owner="the pretrainer", allow_extra=False)
    target, y = (None, None) if task is None else Target.infer(rows.y, task, n_rows, keep)
    table = _assemble(schema, values, y, rows, keep, pretrained_schema is not None)
    return Encoding(schema, target, offset_columns), table


def content(
    values: Values, schema: Schema, texts: Callable[[int], Texts], is_inherited: bool = True
) -> Content:
    """Under a schema that was learnt from other rows, any category may have values that are no
    level, so it is read again."""
    categories = np.flatnonzero(schema.is_category).tolist()
    hashed = [at for at in categories if schema.has_hashes[at]]
    written = categories if is_inherited else {*schema.open_ended, *hashed}

    def column(at: int) -> Tensor:
        if at not in written:
            return level_hashes(values[:, at], schema.levels[at])
        distinct, codes = texts(at)
        return level_hashes(torch.from_numpy(codes), distinct)

    return Content.of(values, {at: partial(column, at) for at in categories})


def _begin(rows: Rows, columns: OffsetColumns) -> tuple[Rows, int, np.ndarray | None]:
    """Read the weights, and move any offset columns from X to `offset`, unless that is given.

    Also returns the number of rows, and a mask of the positive weights if any is 0.
    """
    n_rows = count_rows(rows.X)
    if not workers.count(n_rows):
        raise ValueError("No worker holds any row of X.")
    weight = read_weights(rows.sample_weight, n_rows)
    keep = None if weight is None or weight.all() else weight > 0
    reads_offset = columns.positions and rows.offset is None
    offset = columns.read(rows.X, keep) if reads_offset else rows.offset
    return Rows(columns.remove(rows.X), rows.y, weight, offset, rows.groups), n_rows, keep


def _assemble(
    schema: Schema,
    values: np.ndarray | Matrix,
    y: np.ndarray | None,
    rows: Rows,
    keep: np.ndarray | None,
    is_inherited: bool,
) -> Table:
    """`values` and `y` hold only the rows in `keep`, and `rows` all of them."""
    X, n_rows = as_values(values), len(values)
    n_given = n_rows if keep is None else len(keep)
    weight = rows.sample_weight if keep is None else rows.sample_weight[keep]
    target = _tensor(np.empty((n_rows, 0)) if y is None else y)
    given = _tensor(np.ones(n_rows) if weight is None else weight)
    extras = read_offset(rows.offset, n_given, keep), read_groups(rows.groups, n_given, keep)
    offset, groups = (None if each is None else _tensor(each) for each in extras)

    def texts(position: int) -> Texts:
        return schema.texts(rows.X, position, keep)

    def parts() -> Parts:
        # Nothing here depends on other rows, so a row keeps its key when the table grows.
        values = content(X, schema, texts, is_inherited)
        return {"values": values, "target": target, "offset": offset, "weight": given[:, None]}

    keys = cache(lambda: row_keys(parts(), groups))
    originals = cache(lambda: copies.units(parts(), keys(), schema.is_category))
    rescaled = given if weight is None else mean_one(given)
    return Table(X, target, rescaled, offset, groups, keep, keys, originals, texts)


def _tensor(array: np.ndarray) -> Tensor:
    """Often the user's own array, so never to be written to."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))
