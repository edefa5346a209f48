"""What each column of X holds, learnt at fit, and the encoding of any later X to match."""

from __future__ import annotations

import re
import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from tabdet.parallel import workers
from tabdet.table.cells import NUMERAL, as_number, show
from tabdet.table.columns import Column, Columns, open_table

MAX_COLUMNS, MAX_LEVELS = 100_000, 1_000_000
_PLURAL = {"number": "numbers", "category": "text", "datetime": "dates", "duration": "durations"}
_TEXT_OF_KIND = {
    "datetime": re.compile(r"-?\d+-\d\d-\d\d(T[\d:.]+)?"),
    "duration": re.compile(r"-?\d[\d.e-]*s"),
}


@dataclass(frozen=True)
class Schema:
    """The columns of a table.

    Encoded values are (rows, columns), C-contiguous, writeable and float64. A float32 or float64
    array of that layout that needs no encoding is handed back itself, so never write to the result.
    A category is its index in `levels`; missing and unseen values are NaN. Rows outside the bool
    mask `keep` are dropped before anything is inferred or checked.
    """

    names: tuple[str, ...] | None  # None for arrays.
    kinds: tuple[str, ...]  # "number", "category", "datetime" or "duration".
    levels: tuple[tuple[str, ...], ...]  # Canonical texts by code point; () unless a category.
    # Columns with no value at fit. They count as numbers, but later text or dates are read as
    # missing, not refused: a rare text column may well be empty in one fold's training rows.
    blank: tuple[int, ...] = ()

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    @classmethod
    def infer(
        cls, X: Any, keep: np.ndarray | None = None, categorical_features: Any = None
    ) -> tuple[Schema, np.ndarray]:
        """The schema of X over all workers, and this worker's encoded values."""
        table = open_table(X)
        n_columns = table.shape[1]
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f"X has {n_columns:,} columns, and at most {MAX_COLUMNS:,} are supported."
            )
        if table.names is not None:
            find_names(table.names, table.names)
        declared = _declared_positions(categorical_features, table.names, n_columns)
        matrix = None if declared else table.matrix(keep)
        if matrix is None:
            columns = [table.read(position, keep) for position in range(n_columns)]
            found = [column.kinds for column in columns]
            declared |= {position for position, column in enumerate(columns) if column.declared}
        else:
            columns, found = [], _kinds_in_matrix(matrix)

        everywhere = workers.gather((table.names, found, declared))
        if any(names != table.names or len(f) != n_columns for names, f, _ in everywhere):
            raise ValueError("All workers must hold the same columns of X, in the same order.")
        declared = declared.union(*(positions for _, _, positions in everywhere))
        found = [frozenset().union(*(f[j] for _, f, _ in everywhere)) for j in range(n_columns)]
        kinds = tuple(_merge_kinds(found[j], j in declared) for j in range(n_columns))
        blank = tuple(j for j in range(n_columns) if not found[j])
        levels: list[tuple[str, ...]] = [()] * n_columns
        if matrix is not None and set(kinds) == {"number"}:
            return cls(table.names, kinds, tuple(levels), blank), matrix

        columns = columns or [table.read(position, keep) for position in range(n_columns)]
        values = np.empty((len(columns[0].present), n_columns))
        for position, column in enumerate(columns):
            if kinds[position] != "category":
                values[:, position] = column.numbers()
                continue
            texts, codes = column.factorize()
            shares = workers.gather((texts, len(codes)))
            distinct = {text for share, _ in shares for text in share}
            if len(distinct) > MAX_LEVELS:
                raise ValueError(
                    f"Found {len(distinct):,} categories in {column.label}, and at most "
                    f"{MAX_LEVELS:,} are supported. If it holds identifiers, drop it."
                )
            levels[position] = tuple(sorted(distinct))
            if position not in declared:
                _warn_about_text(column.label, levels[position], sum(n for _, n in shares))
            values[:, position] = column.spread(_index(texts, levels[position])[codes])
        return cls(table.names, kinds, tuple(levels), blank), values

    def encode(
        self,
        X: Any,
        keep: np.ndarray | None = None,
        *,
        owner: str = "the model",
        allow_extra: bool = True,
    ) -> np.ndarray:
        """The encoded values of X. Columns match by name if both sides have names."""
        table = open_table(X)
        sources = self._locate(table, owner, allow_extra)
        if self.kinds.count("number") == len(self.kinds):
            matrix = table.matrix(keep)
            if matrix is not None:
                return matrix
        n_rows = table.shape[0] if keep is None else np.count_nonzero(keep)
        values = np.empty((n_rows, len(self.kinds)))
        for position, source in enumerate(sources):
            values[:, position] = self._encode_column(table.read(source, keep), position, owner)
        return values

    def inherited_by(self, X: Any, categorical_features: Any) -> Schema:
        """The schema for a further fit on X. One learnt from an array takes a frame's names."""
        table = open_table(X)
        names = self.names
        if names is None and table.names is not None and table.shape[1] == len(self.kinds):
            find_names(table.names, table.names)
            names = table.names
        declared = _declared_positions(categorical_features, table.names, table.shape[1])
        for position, source in enumerate(self._locate(table, "the earlier fit", True)):
            is_other_kind = self.kinds[position] != "category" and position not in self.blank
            if source in declared and is_other_kind:
                raise ValueError(
                    f"categorical_features lists {names[position] if names else position!r}, "
                    "but the pretrainer or earlier fit did not read it as a category."
                )
        return replace(self, names=names)

    def positions_in(self, X: Any) -> list[int]:
        """Where each of the schema's columns is."""
        return list(self._locate(open_table(X), "the model", allow_extra=True))

    def find_groups(self, groups: Any, X: Any) -> list[list[int]]:
        """Lists of names or positions in X, as lists of this schema's positions."""
        return [[self.position_of(each, "grouped_features", X) for each in own] for own in groups]

    def position_of(self, entry: Any, argument: str, X: Any) -> int:
        """A name or position in X, as a position in this schema."""
        table = open_table(X)
        source = find_position(entry, argument, table.names, table.shape[1])
        return self.positions_in(X).index(source)

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Schema:
        names = None if state["names"] is None else tuple(state["names"])
        levels = tuple(map(tuple, state["levels"]))
        return cls(names, tuple(state["kinds"]), levels, tuple(state["blank"]))

    def _locate(self, table: Columns, owner: str, allow_extra: bool) -> Sequence[int]:
        """Where each of the schema's columns is in `table`."""
        if self.names is None or table.names is None:
            if table.shape[1] != len(self.kinds):
                raise ValueError(
                    f"X has {table.shape[1]} features, but {owner} is expecting "
                    f"{len(self.kinds)} features as input."
                )
            return range(len(self.kinds))
        sources = find_names(self.names, table.names)
        if not allow_extra and len(table.names) > len(sources):
            extra = sorted(set(table.names) - set(self.names))
            raise ValueError(f"X has columns that {owner} was not fitted on: {show(extra, 20)}.")
        return sources

    def _encode_column(self, column: Column, position: int, owner: str) -> np.ndarray | float:
        kind, levels = self.kinds[position], self.levels[position]
        if kind == "category":
            texts, codes = column.factorize()
            index = _index(texts, levels)
            if unseen := [texts[code] for code in np.flatnonzero(np.isnan(index))]:
                _warn_about_unseen(column, unseen, levels, len(unseen) == len(texts))
            return column.spread(index[codes])
        if column.kinds == {kind}:
            return column.numbers()
        if not column.kinds or position in self.blank:
            return np.nan
        found = " and ".join(_PLURAL[other] for other in sorted(column.kinds - {kind}))
        raise ValueError(
            f"Found {found} in {column.label} ({column.examples(other_than=kind)}), "
            f"where {owner} was fitted on {_PLURAL[kind]}."
        )


def _merge_kinds(found: frozenset[str], declared: bool) -> str:
    if not found:
        return "number"
    return "category" if declared or len(found) > 1 else min(found)


def _kinds_in_matrix(matrix: np.ndarray) -> list[frozenset[str]]:
    # Nearly every column shows a value in its first rows, which saves a pass over the rest.
    maybe_blank = np.isnan(matrix[:256]).all(axis=0)
    return [
        frozenset(() if maybe and np.isnan(matrix[:, position]).all() else ("number",))
        for position, maybe in enumerate(maybe_blank)
    ]


def _index(texts: Sequence[str], levels: Sequence[str]) -> np.ndarray:
    """The float64 index of each text in the sorted levels, NaN if it is not there."""
    places = ((text, bisect_left(levels, text)) for text in texts)
    return np.array(
        [at if at < len(levels) and levels[at] == text else np.nan for text, at in places], float
    )


def find_names(needed: Sequence[str], names: Sequence[str]) -> list[int]:
    counts = Counter(names)
    if absent := [name for name in needed if name not in counts]:
        raise ValueError(f"X is missing columns that were present at fit: {show(absent, 20)}.")
    if repeated := sorted({name for name in needed if counts[name] > 1}):
        raise ValueError(f"X has duplicate column names: {show(repeated, 20)}.")
    positions = {name: position for position, name in enumerate(names)}
    return [positions[name] for name in needed]


def _declared_positions(features: Any, names: tuple[str, ...] | None, n_columns: int) -> set[int]:
    """The columns that `categorical_features` lists."""
    if features is None:
        return set()
    if isinstance(features, str) or not isinstance(features, Iterable):
        raise ValueError(
            "categorical_features must be None or a list of names, of positions or of one bool "
            f"per column, got {features!r}."
        )
    entries = list(features)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != n_columns:
            raise ValueError(
                f"categorical_features is a mask of length {len(entries)}, "
                f"but X has {n_columns} columns."
            )
        return {position for position, entry in enumerate(entries) if entry}
    return {find_position(entry, "categorical_features", names, n_columns) for entry in entries}


def find_position(entry: Any, argument: str, names: tuple[str, ...] | None, n_columns: int) -> int:
    is_integer = isinstance(entry, Integral)
    if is_integer and not isinstance(entry, bool) and 0 <= int(entry) < n_columns:
        return int(entry)
    if not is_integer and names is not None and str(entry) in names:
        return names.index(str(entry))
    raise ValueError(
        f"{argument} holds {entry!r}, which is neither a position from 0 to "
        f"{n_columns - 1} nor a column name of X{'' if names else ' (it has no names)'}."
    )


def _warn_about_text(label: str, levels: Sequence[str], n_values: int) -> None:
    """Warn if an undeclared text column looks like numbers or like identifiers."""
    words = [level for level in levels if not NUMERAL.fullmatch(level)]
    n_numerals = len(levels) - len(words)
    if words and n_numerals >= max(10, 4 * len(words)):
        finding = f"numbers with a few stray words ({show(words)}). Replace those with NaN"
    elif not words and n_numerals > 20:
        finding = f"numbers stored as text ({show(levels)}). Convert it to numbers"
    elif n_values >= 30 and 10 * len(levels) >= 9 * n_values:
        finding = (
            f"identifiers, {len(levels)} distinct among {n_values} values ({show(levels)}). "
            "Drop or convert it"
        )
    else:
        return
    warnings.warn(
        f"Reading {label} as categories, but it seems to hold {finding}, or list the column in "
        "categorical_features to keep it as it is.",
        stacklevel=2,
    )


def _warn_about_unseen(
    column: Column, unseen: Sequence[str], levels: Sequence[str], none_match: bool
) -> None:
    """Warn if values are unseen because the column changed type, not because they are new."""
    # Such as 7 for the level "007", while 100 still matches.
    was_text = column.kinds == {"number"} and not set(unseen).isdisjoint(map(as_number, levels))
    has_new_kind = none_match and set(map(_kind_of, unseen)).isdisjoint(map(_kind_of, levels))
    if not (was_text or has_new_kind):
        return
    warnings.warn(
        f"Reading values in {column.label} as unseen categories: {show(sorted(unseen))}. The "
        f"column seems to have changed type since fit, when it held {show(levels)}.",
        stacklevel=2,
    )


def _kind_of(text: str) -> str:
    """The kind of value that has this canonical text."""
    if as_number(text) == text:
        return "number"
    return next((kind for kind, form in _TEXT_OF_KIND.items() if form.fullmatch(text)), "category")
