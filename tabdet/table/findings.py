"""Warnings about category columns that are probably not what their author meant."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from heapq import nsmallest

import numpy as np

from tabdet.table import levels as kept_levels
from tabdet.table.cells import as_date, as_number, is_numeral, show
from tabdet.table.column import Column

_TEXT_OF_KIND = {
    "datetime": re.compile(r"-?\d+-\d\d-\d\d(T[\d:.]+)?"),
    "duration": re.compile(r"-?\d[\d.e-]*s"),
}
_OTHER_DATE = re.compile(r"(\d\d?([-/.])\d\d?\2\d{4}|\d{4}([-/.])\d\d?\3\d\d?)([T ]\d[\d:.]+)?")
_MOST_TO_JUDGE = 10_000
_expects_unseen = ContextVar("tabdet_expects_unseen", default=False)


@contextmanager
def expecting_unseen() -> Iterator[None]:
    """Predict without warnings of unseen categories, as on the folds of a table."""
    token = _expects_unseen.set(True)
    try:
        yield
    finally:
        _expects_unseen.reset(token)


def warn_at_fit(label: str, counts: Counter[str], is_open: bool) -> None:
    """For a column that nobody declared as a category."""
    levels = nsmallest(_MOST_TO_JUDGE, counts) if len(counts) > _MOST_TO_JUDGE else sorted(counts)
    words = [level for level in levels if not is_numeral(level)]
    n_numerals, n_values = len(levels) - len(words), counts.total()
    undated = [level for level in levels if as_date(level) is None]
    if words and n_numerals >= max(10, 4 * len(words)):
        finding = f"numbers with a few stray words ({show(words)}). Replace those with NaN"
    elif not words and n_numerals > 20:
        finding = f"numbers stored as text ({show(levels)}). Convert it to numbers"
    elif undated and len(levels) - len(undated) >= max(10, 4 * len(undated)):
        finding = f"dates, of which some are not valid ({show(undated)}). Correct those"
    elif len(levels) >= 10 and all(map(_OTHER_DATE.fullmatch, levels)):
        finding = f"dates that are not written as 2024-12-31 ({show(levels)}). Convert it to dates"
    elif n_values >= 30 and 10 * len(counts) >= 9 * n_values and all(map(_is_code, levels)):
        finding = (
            f"identifiers, {len(counts)} distinct among {n_values} values ({show(levels)}). "
            "Drop or convert it"
        )
    elif not is_open and (twins := _twins(levels)):
        finding = f"values that differ only in case or spacing ({show(twins, 6)}). Make them agree"
    else:
        return
    warnings.warn(
        f"Reading {label} as categories, but it seems to hold {finding}, or list the column in "
        "categorical_features to keep it as it is.",
        stacklevel=2,
    )


def warn_of_changed_type(
    column: Column, unseen: Sequence[str], levels: Sequence[str], none_match: bool
) -> bool:
    """Warn, and say so, if values are unseen because the column changed type."""
    if not (none_match or column.kinds == {"number"}) or not (levels := kept_levels.named(levels)):
        return False
    # Such as 7 for the level "007", while 100 still matches.
    was_text = column.kinds == {"number"} and not set(unseen).isdisjoint(map(as_number, levels))
    has_new_kind = none_match and set(map(_kind_of, unseen)).isdisjoint(map(_kind_of, levels))
    if was_text or has_new_kind:
        warnings.warn(
            f"Reading values in {column.label} as unseen categories: {show(sorted(unseen))}. The "
            f"column seems to have changed type since fit, when it held {show(levels)}.",
            stacklevel=2,
        )
    return was_text or has_new_kind


def warn_of_unseen(column: Column, unseen: Sequence[str], is_unseen: np.ndarray) -> None:
    if _expects_unseen.get():
        return
    warnings.warn(
        f"{np.count_nonzero(is_unseen):,} of {len(column.present):,} rows have a category in "
        f"{column.label} that the fit never saw, which counts as missing: {show(sorted(unseen))}.",
        stacklevel=2,
    )


def warn_of_stray_words(column: Column, dates: Column) -> None:
    """Of the values of `column` that its `dates` have dropped. Empty text is just a gap."""
    dropped = column.values[~dates.present[column.present]]
    if not (words := [str(cell) for cell in dropped if cell != ""]):
        return
    warnings.warn(
        f"{len(words):,} of {len(column.present):,} rows have a value in {column.label} that is "
        f"not a date such as 2024-12-31, and counts as missing: {show(sorted(set(words)))}.",
        stacklevel=2,
    )


def _is_code(text: str) -> bool:
    """Prose has spaces, or is in a script that needs none."""
    return text.isascii() and " " not in text


def _twins(levels: Sequence[str]) -> list[str]:
    spellings: dict[str, list[str]] = {}
    for level in levels:
        spellings.setdefault(" ".join(level.casefold().split()), []).append(level)
    return [level for same in spellings.values() if len(same) > 1 for level in same]


def _kind_of(text: str) -> str:
    """The kind of value that has this canonical text."""
    if as_number(text) == text:
        return "number"
    return next((kind for kind, form in _TEXT_OF_KIND.items() if form.fullmatch(text)), "category")
