"""The encoded table that models train on, and the encoding that leads to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.exact import rng
from tabdet.parallel import workers
from tabdet.parallel.row_sums import scalar_total_over_rows
from tabdet.table import copies
from tabdet.table.columns import count_rows
from tabdet.table.keys import Content, Parts, level_hashes, row_keys
from tabdet.table.matrix import Matrix, Values, as_values
from tabdet.table.offset_columns import OffsetColumns
from tabdet.table.rows import read_groups, read_offset, read_weights
from tabdet.table.schema import Schema, Texts
from tabdet.table.target import Target

_EVAL_SET_FORMS = (
    "eval_set must be (X, y), (X, y, weight[, offset[, groups]]), or a dict or list of these"
)


class Rows(NamedTuple):
    """Data as the user gave it."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None


def _no_texts(column: int) -> Texts:
    raise LookupError("This table was not read from a user's rows.")


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of positive weight, on the CPU."""

    values: Values  # (rows, columns), float32 or float64; a category is its level's index
    target: Tensor  # (rows, targets), float64; a class is its index; no columns if unlabelled
    weight: Tensor  # (rows,), float64, with a mean near 1
    offset: Tensor | None  # (rows, outputs), float64: added to raw scores
    groups: Tensor | None  # (rows,), int64
    kept: np.ndarray | None  # which of the user's rows these are, if not all
    _keys: Callable[[], Tensor]
    _originals: Callable[[], Tensor]
    texts: Callable[[int], Texts] = _no_texts  # reads a column again, as it is written

    def __len__(self) -> int:
        return len(self.values)

    @property
    def keys(self) -> Tensor:
        """(rows,), int64. Computed on first use."""
        return self._keys()

    @property
    def units(self) -> Tensor:
        """(rows,), int64: equal for rows that validation keeps together: a group, or copies."""
        return self.originals if self.groups is None else self.groups

    @property
    def originals(self) -> Tensor:
        """(rows,), int64: equal for copies, whatever their groups."""
        return self._originals()

    def target_without_offset(self) -> Tensor:
        return self.target if self.offset is None else self.target - self.offset

    def forget_keys(self) -> None:
        """Free the memory of `keys` and `originals`. The next use computes them again."""
        for each in (self._keys, self._originals):
            if hasattr(each, "cache_clear"):
                each.cache_clear()

    def digest(self, among: Tensor | None = None) -> str:
        """A 64-bit hash of the rows that does not depend on their order."""
        keys = (self.keys if among is None else self.keys[among]).numpy()
        own = divmod(int(keys.view(np.uint64).sum()), 2**32)  # That sum wraps around.
        halves = workers.total(torch.tensor(own))
        high, low = halves.tolist()
        return f"{((high << 32) + low) % 2**64:016x}"

    def reweighted(self, class_weights: Tensor) -> Table:
        weight = self.weight * class_weights[self.target[:, 0].long()]
        return replace(self, weight=_mean_one(weight))

    def sample(self, source: int, size: int, among: Tensor | None = None) -> Tensor:
        """Indices of about `size` rows over all workers, or of all if there are no more."""
        among = torch.ones(len(self), dtype=torch.bool) if among is None else among
        n_rows = workers.count(int(among.count_nonzero()))
        if n_rows > size:
            among = among & rng.choose(source, self.keys, size / n_rows)
        return among.nonzero()[:, 0]

    def sample_groups(self, source: int, size: int, among: Tensor | None = None) -> Tensor:
        """As `sample`, with all of a group's rows or none, and at least half of `size`."""
        by_group = replace(self, _keys=lambda: self.units)
        n_rows = workers.count(len(self) if among is None else int(among.count_nonzero()))
        least = min(size, n_rows)
        while 2 * workers.count(len(rows := by_group.sample(source, size, among))) < least:
            size *= 2  # A draw falls short if the groups are few and large.
        return rows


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


def named_eval_sets(eval_set: Any) -> dict[str, Rows]:
    if eval_set is None:
        return {}
    if isinstance(eval_set, Mapping):
        named = dict(eval_set)
    elif isinstance(eval_set, list | tuple) and all(map(_is_one_set, eval_set)):
        named = {f"valid{i or ''}": each for i, each in enumerate(eval_set)}
    else:
        named = {"valid": eval_set}
    for each in named.values():
        if not isinstance(each, tuple | list) or not 1 <= len(each) <= len(Rows._fields):
            raise ValueError(f"{_EVAL_SET_FORMS}, but holds a {type(each).__name__}.")
    return {str(name): Rows(*each) for name, each in named.items()}


def _is_one_set(item: Any) -> bool:
    """A sequence that starts with a table, unlike an X given as a list of rows."""
    return isinstance(item, tuple) or (
        isinstance(item, list) and bool(item) and len(getattr(item[0], "shape", ())) == 2
    )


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
    rescaled = given if weight is None else _mean_one(given)
    return Table(X, target, rescaled, offset, groups, keep, keys, originals, texts)


def _tensor(array: np.ndarray) -> Tensor:
    """Often the user's own array, so never to be written to."""
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _mean_one(weight: Tensor) -> Tensor:
    """Rescale, so that penalties mean the same whatever unit the weights are in."""
    weight = torch.from_numpy(weight.numpy() / workers.highest(weight[:, None]).numpy())
    return weight.mul_(workers.count(len(weight)) / scalar_total_over_rows(weight))
