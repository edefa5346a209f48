"""What each column of X holds, learnt at fit, and the encoding of any later X to match."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from tabdet.parallel import workers
from tabdet.table import cell_encoders, findings
from tabdet.table import levels as kept_levels
from tabdet.table.cells import as_date, show
from tabdet.table.column import Column
from tabdet.table.columns import Columns, open_table
from tabdet.table.lookup import find_names, find_position, listed_positions, refuse_duplicates
from tabdet.table.matrix import Matrix, with_columns

MAX_COLUMNS = 100_000
_PLURAL = {"number": "numbers", "category": "text", "datetime": "dates", "duration": "durations"}
_NUMBERS = frozenset(["number"])
POSITION_FIELDS = "blank", "ordered", "open_ended", "text_dates"  # of a Schema


class Texts(NamedTuple):
    distinct: list[str]
    codes: np.ndarray  # (rows,): into `distinct`, or its length where the value is missing


@dataclass(frozen=True)
class Schema:
    """The columns of a table.

    Encoded values are (rows, columns), C-contiguous, writeable and float64. A float32 or float64
    array of that layout that needs no encoding is handed back itself, so never write to the result.
    A large table that is sparse or on disk stays so, as a `Matrix`.
    A category is its index in `levels`; missing and unseen values are NaN. Rows outside the bool
    mask `keep` are dropped before anything is inferred or checked.
    """

    names: tuple[str, ...] | None  # None for arrays.
    kinds: tuple[str, ...]  # "number", "category", "datetime" or "duration".
    levels: tuple[tuple[str, ...], ...]  # See `levels.keep`; () unless a category.
    # Columns with no value at fit. They count as numbers, but later text or dates are read as
    # missing, not refused: a rare text column may well be empty in one fold's training rows.
    blank: tuple[int, ...] = ()
    ordered: tuple[int, ...] = ()  # Categories whose levels are in their declared order.
    open_ended: tuple[int, ...] = ()  # Categories in which new values are usual, as in free text.
    # Dates that came as text. A later word among them is missing, as an unseen category would be.
    text_dates: tuple[int, ...] = ()

    @property
    def n_levels(self) -> tuple[int, ...]:
        """As models take them: 0 for a number, which the index of an ordered level is too."""
        ordered = set(self.ordered)
        return tuple(0 if at in ordered else len(own) for at, own in enumerate(self.levels))

    @property
    def is_category(self) -> list[bool]:
        return [kind == "category" for kind in self.kinds]

    @classmethod
    def infer(
        cls, X: Any, keep: np.ndarray | None = None, categorical_features: Any = None
    ) -> tuple[Schema, np.ndarray | Matrix]:
        """The schema of X over all workers, and this worker's encoded values."""
        table = open_table(X)
        n_columns = table.shape[1]
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f"X has {n_columns:,} columns, and at most {MAX_COLUMNS:,} are supported."
            )
        if table.names is not None:
            refuse_duplicates(table.names)
        listed = listed_positions(categorical_features, table.names, n_columns)
        declared = set(listed)
        read: Callable[[int], Column] = partial(table.read, keep=keep)
        compact, is_ready = table.compact(range(n_columns), keep) or (None, [False] * n_columns)
        matrix = None if declared or compact is not None else table.matrix(keep)
        if compact is not None:
            found = [_NUMBERS if low <= high else frozenset() for low, high in compact.ends().T]
        else:
            read = cache(read)
            found = [_NUMBERS] * n_columns if matrix is None else _kinds_in_matrix(matrix)
        if matrix is None:
            for position in np.flatnonzero(np.logical_not(is_ready)).tolist():
                column = read(position)
                found[position] = column.kinds
                if column.declared:
                    declared.add(position)

        found, declared = _over_all_workers(table.names, found, declared)
        kinds = [_merge_kinds(found[j], j in declared) for j in range(n_columns)]
        blank = tuple(j for j in range(n_columns) if not found[j])
        levels: list[tuple[str, ...]] = [()] * n_columns
        if matrix is not None and set(kinds) == {"number"}:
            return cls(table.names, tuple(kinds), tuple(levels), blank), matrix

        ordered, open_ended, text_dates = list[int](), list[int](), list[int]()

        def learn(position: int) -> np.ndarray:
            """The column's encoded values. What it shows goes into the lists."""
            column = read(position)
            if kinds[position] == "category" and position not in declared:
                dates = column.as_dates()
                if set().union(*workers.gather(dates.kinds)) == {"datetime"}:
                    kinds[position], column = "datetime", dates
                    text_dates.append(position)
            if kinds[position] != "category":
                return column.numbers()
            texts, codes = column.factorize()
            counts = kept_levels.count(texts, codes)
            if position not in listed and (order := _agreed_order(column)):
                ordered.append(position)
                levels[position] = order
            else:
                levels[position] = kept_levels.keep(counts, column.label)
                open_ended.extend([position] * kept_levels.is_open(counts))
            if position not in declared:
                findings.warn_at_fit(column.label, counts, position in open_ended)
            index = kept_levels.find(texts, kept_levels.places_of(levels[position]))
            return column.spread(index[codes])

        left = [at for at in range(n_columns) if not is_ready[at] or kinds[at] != "number"]
        blanks = np.empty((_n_kept(table, keep), n_columns)) if compact is None else compact
        values = with_columns(blanks, ((at, learn(at)) for at in left))
        parts = kinds, levels, blank, ordered, open_ended, text_dates
        return cls(table.names, *map(tuple, parts)), values  # type: ignore[arg-type]

    def encode(
        self,
        X: Any,
        keep: np.ndarray | None = None,
        *,
        owner: str = "the model",
        allow_extra: bool = True,
        expect_new: Collection[int] | None = None,
    ) -> np.ndarray | Matrix:
        """The encoded values of X. Columns match by name if both sides have names.

        With `expect_new`, unseen categories in any other column give a warning.
        """
        table = open_table(X)
        sources = self._locate(table, owner, allow_extra)
        compact, n_rows = table.compact(sources, keep), _n_kept(table, keep)
        if compact is None and self.kinds.count("number") == len(self.kinds):
            matrix = table.matrix(keep)
            if matrix is not None:
                return matrix
        values: np.ndarray | Matrix
        columns: Iterable[tuple[int, Column]]
        if compact is not None:
            values, is_ready = compact
            left = np.flatnonzero(~is_ready | np.not_equal(self.kinds, "number")).tolist()
            columns = ((at, table.read(sources[at], keep)) for at in left)
        elif keep is None and 0 < n_rows <= cell_encoders.MOST_ROWS:
            values, columns = self._encode_cells(table, sources)
        else:
            values = np.empty((n_rows, len(sources)))
            columns = enumerate(table.read(source, keep) for source in sources)

        def encoded() -> Iterator[tuple[int, np.ndarray]]:
            for position, column in columns:
                warns = expect_new is not None and position not in expect_new
                yield position, self._encode_column(column, position, owner, warns)

        return with_columns(values, encoded())

    def texts(self, X: Any, position: int, keep: np.ndarray | None = None) -> Texts:
        """One of the schema's columns as it is written, whatever its levels."""
        table = open_table(X)
        column = table.read(self._locate(table, "the model", True)[position], keep)
        return Texts(*column.factorize_rows())

    def inherited_by(self, X: Any, categorical_features: Any) -> Schema:
        """The schema for a further fit on X. One learnt from an array takes a frame's names."""
        table = open_table(X)
        names = self.names
        if names is None and table.names is not None and table.shape[1] == len(self.kinds):
            refuse_duplicates(table.names)
            names = table.names
        declared = listed_positions(categorical_features, table.names, table.shape[1])
        for position, source in enumerate(self._locate(table, "the earlier fit", True)):
            is_other_kind = self.kinds[position] != "category" and position not in self.blank
            if source in declared and is_other_kind:
                raise ValueError(
                    f"categorical_features lists {table.name_of(source)!r}, "
                    "but the pretrainer or earlier fit did not read it as a category."
                )
        return replace(self, names=names)

    def positions_in(self, X: Any) -> list[int]:
        """Where each of the schema's columns is."""
        return list(self._locate(open_table(X), "the model", allow_extra=True))

    def find_groups(self, groups: Any, argument: str, X: Any) -> list[list[int]]:
        """Lists of names or positions in X, as lists of this schema's positions."""
        table = open_table(X)
        places = {source: at for at, source in enumerate(self.positions_in(X))}
        find = cache(lambda entry: find_position(entry, argument, table.names, table.shape[1]))
        return [[places[find(entry)] for entry in own] for own in groups]

    def position_of(self, entry: Any, argument: str, X: Any) -> int:
        """A name or position in X, as a position in this schema."""
        return self.find_groups([[entry]], argument, X)[0][0]

    def to_json(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> Schema:
        names = None if state["names"] is None else tuple(state["names"])
        levels = tuple(map(tuple, state["levels"]))
        positions = (tuple(state.get(name, ())) for name in POSITION_FIELDS)
        return cls(names, tuple(state["kinds"]), levels, *positions)

    def __getstate__(self) -> dict[str, Any]:
        return self.to_json()  # without what is cached

    @cached_property
    def _cell_encoders(self) -> list[cell_encoders.Encoder]:
        return list(map(cell_encoders.for_column, self.kinds, self._level_places))

    @cached_property
    def has_hashes(self) -> list[bool]:
        return [not all(map(kept_levels.is_named, own)) for own in self.levels]

    @cached_property
    def _level_places(self) -> list[dict[str, int]]:
        return list(map(kept_levels.places_of, self.levels))

    def _locate(self, table: Columns, owner: str, allow_extra: bool) -> Sequence[int]:
        """Where each of the schema's columns is in `table`."""
        if self.names is None or table.names is None:
            if table.shape[1] != len(self.kinds):
                raise ValueError(
                    f"X has {table.shape[1]} features, but {owner} is expecting "
                    f"{len(self.kinds)} features as input."
                )
            return range(len(self.kinds))
        if table.names == self.names:
            return range(len(self.kinds))
        sources = find_names(self.names, table.names)
        if not allow_extra and len(table.names) > len(sources):
            extra = sorted(set(table.names) - set(self.names))
            raise ValueError(f"X has columns that {owner} was not fitted on: {show(extra, 20)}.")
        return sources

    def _encode_cells(
        self, table: Columns, sources: Sequence[int]
    ) -> tuple[np.ndarray, Iterable[tuple[int, Column]]]:
        """Encoded values, and the columns in them that are still to be encoded, by position."""
        rows = table.rows(sources)
        values = cell_encoders.encode(rows, self._cell_encoders)

        def column(position: int) -> Column:
            own = [row[position] for row in rows]
            if set(map(type, own)) == {str}:  # such as a new category, which is common
                return Column.of_texts(table.label(sources[position]), own)
            return table.read(sources[position])

        left = np.isinf(values).any(0).nonzero()[0].tolist()
        return values, ((position, column(position)) for position in left)

    def _encode_column(self, column: Column, position: int, owner: str, warns: bool) -> np.ndarray:
        kind, levels = self.kinds[position], self.levels[position]
        if kind == "category":
            texts, codes = column.factorize()
            index = kept_levels.find(texts, self._level_places[position], self.has_hashes[position])
            if unseen := [texts[code] for code in np.flatnonzero(np.isnan(index))]:
                none_match = len(unseen) == len(texts)
                if not findings.warn_of_changed_type(column, unseen, levels, none_match) and warns:
                    findings.warn_of_unseen(column, unseen, np.isnan(index)[codes])
            return column.spread(index[codes])
        if kind == "datetime":
            dates = column.as_dates(drop_others=position in self.text_dates)
            if dates.n_missing > column.n_missing:
                findings.warn_of_stray_words(column, dates)
            column = dates
        if column.kinds == {kind}:
            return column.numbers()
        if not column.kinds or position in self.blank:
            return np.full(len(column.present), np.nan)
        found = " and ".join(_PLURAL[other] for other in sorted(column.kinds - {kind}))
        if kind == "datetime":  # Show only the values that are at fault.
            is_odd = [as_date(cell) is None for cell in column.values]
            column = replace(column, values=column.values[is_odd])
        raise ValueError(
            f"Found {found} in {column.label} ({column.examples(other_than=kind)}), "
            f"where {owner} was fitted on {_PLURAL[kind]}."
        )


def _n_kept(table: Columns, keep: np.ndarray | None) -> int:
    return table.shape[0] if keep is None else int(np.count_nonzero(keep))


def _over_all_workers(
    names: tuple[str, ...] | None, found: list[frozenset[str]], declared: set[int]
) -> tuple[list[frozenset[str]], set[int]]:
    """The kinds of value that any worker has found in each column, and the declared categories."""
    all_names, all_found, all_declared = zip(*workers.gather((names, found, declared)), strict=True)
    if any(own != names for own in all_names) or any(len(own) != len(found) for own in all_found):
        raise ValueError("All workers must hold the same columns of X, in the same order.")
    by_column = zip(*all_found, strict=True)
    return [frozenset().union(*own) for own in by_column], declared.union(*all_declared)


def _merge_kinds(found: frozenset[str], declared: bool) -> str:
    if not found:
        return "number"
    return "category" if declared or len(found) > 1 else min(found)


def _kinds_in_matrix(matrix: np.ndarray) -> list[frozenset[str]]:
    # Nearly every column shows a value in its first rows, which saves a pass over the rest.
    maybe_blank = np.isnan(matrix[:256]).all(axis=0)
    return [
        frozenset() if maybe and np.isnan(matrix[:, position]).all() else _NUMBERS
        for position, maybe in enumerate(maybe_blank)
    ]


def _agreed_order(column: Column) -> tuple[str, ...]:
    """The levels of an ordered dtype. A worker without rows may not know them."""
    orders = set(workers.gather(column.order if len(column.present) else None)) - {None}
    if len(orders) > 1:
        raise ValueError(f"The workers have different ordered categories in {column.label}.")
    return orders.pop() or ()
