"""The cells of one column, whatever container they came in, and the checks on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabdet.table import cells


@dataclass(frozen=True, eq=False)
class Column:
    """The values of one column, independent of the container they came in."""

    label: str  # What messages call it.
    values: np.ndarray  # The cells that are not missing.
    present: np.ndarray  # (rows,) bool: the rows that `values` came from.
    kinds: frozenset[str]  # The kinds among `values`; empty if there is no value.
    declared: bool  # It had a categorical dtype.
    order: tuple[str, ...] = ()  # The canonical texts of that dtype's levels, if it is ordered.

    @classmethod
    def of_texts(cls, label: str, texts: Sequence[str]) -> Column:
        present = np.ones(len(texts), bool)
        return cls(label, cells.object_array(texts), present, frozenset(["category"]), False)

    @property
    def n_missing(self) -> int:
        return len(self.present) - len(self.values)

    @property
    def distinct_values(self) -> np.ndarray:
        """Each of `values` at least once."""
        return self.values

    def numbers(self) -> np.ndarray:
        """(rows,) float64, NaN where missing. The column must hold one kind, other than text."""
        if self.kinds & {"datetime", "duration"}:
            return self.spread(cells.seconds(self.values))
        try:
            with np.errstate(over="ignore"):
                numbers = self.values.astype(np.float64, copy=False)
            if np.can_cast(self.values.dtype, np.float64) or np.isfinite(numbers).all():
                return self.spread(numbers)
        except OverflowError:
            pass
        raise ValueError(f"Found a number too large for float64 in {self.label}.")

    def as_dates(self, drop_others: bool = False) -> Column:
        """A column of dates if all its text is ISO dates or empty, and else this very column."""
        if "category" not in self.kinds:
            return self
        cells_in_rows, dates = self.values.tolist(), {}
        for cell in cells_in_rows:
            if cell not in dates:
                dates[cell] = cells.as_date(cell)
                if dates[cell] is None and cell != "" and not drop_others:
                    return self
        values, present = cells.object_array([dates[c] for c in cells_in_rows]), self.present.copy()
        present[present] = is_date = np.array([each is not None for each in values], bool)
        kinds = frozenset(["datetime"] if is_date.any() else [])
        return replace(self, values=values[is_date], present=present, kinds=kinds)

    def factorize(self) -> tuple[list[str], np.ndarray]:
        """Distinct canonical texts in no set order, and the index among them of each value."""
        if self.values.dtype != object and self.values.dtype.kind != "U":
            distinct, codes = np.unique(self.values, return_inverse=True)
            return [cells.canonical_text(cell) for cell in distinct], codes
        texts = [c if type(c) is str else cells.canonical_text(c) for c in self.values.tolist()]
        index = {text: code for code, text in enumerate(dict.fromkeys(texts))}
        return list(index), np.fromiter(map(index.__getitem__, texts), np.intp, len(texts))

    def factorize_rows(self) -> tuple[list[str], np.ndarray]:
        """As `factorize`, with an index for every row: that of a missing one follows the texts."""
        texts, codes = self.factorize()
        index = np.full(len(self.present), len(texts))
        index[self.present] = codes
        return texts, index

    def spread(self, per_value: np.ndarray) -> np.ndarray:
        """Expand an array aligned with `values` to all rows, with NaN where missing."""
        if not self.n_missing:
            return per_value
        per_row = np.full(len(self.present), np.nan)
        per_row[self.present] = per_value
        return per_row

    def examples(self, other_than: str = "") -> str:
        """Some of the values that are not of a given kind, for a message."""
        odd = [cell for cell in self.values if cells.kind_of(cell.__class__) != other_than][:100]
        return cells.show(sorted({cells.canonical_text(cell) for cell in odd}))


def checked_column(label: str, values: np.ndarray, present: np.ndarray, declared: bool) -> Column:
    """Drop what reads as missing from `values`, and find and check the kinds of the rest."""
    if values.dtype.kind in "ST":
        values = values.astype(object)
    is_object = values.dtype == object
    types = set(map(type, values)) if is_object else {values.dtype.type}
    _check_types(types, label)
    if is_object and types != {str}:
        missing = np.array([type(c) is not str and cells.is_missing(c) for c in values], bool)
    else:
        missing = np.isnan(values) if values.dtype.kind in "fmM" else np.zeros(0, bool)
    if missing.any():
        present[present] = ~missing
        values = values[~missing]
        types = set(map(type, values)) if is_object else types
    kinds = frozenset(map(cells.kind_of, types) if len(values) else ())
    if values.dtype.kind == "f" and np.isinf(values).any():
        raise infinity(label)
    if is_object and "number" in kinds and any(map(cells.is_infinite, values)):
        raise infinity(label)
    return Column(label, values, present, kinds, declared)


def _check_types(types: set[type], label: str) -> None:
    # The wording is scikit-learn's where its estimator checks look for it.
    for cell_type in sorted(types, key=str):
        if cells.kind_of(cell_type) == "complex":
            raise ValueError(f"Complex data not supported: found complex numbers in {label}.")
        if cells.kind_of(cell_type) == "unsupported":
            raise TypeError(
                f"Found a {cell_type.__name__} in {label}. Each value in this argument must be "
                "a string, a number, a date, a duration or missing."
            )


def infinity(label: str) -> ValueError:
    return ValueError(f"Found infinity in {label}. Only finite values can be used.")
