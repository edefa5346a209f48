"""Warnings for category columns that are legal but probably not what the user meant."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from decimal import Decimal

from tabdet.table.cells import canonical_text, show
from tabdet.table.columns import Column

_NUMERAL = re.compile(r"\s*[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?\s*")
_TEXT_OF_KIND = {
    "datetime": re.compile(r"-?\d+-\d\d-\d\d(T[\d:.]+)?"),
    "duration": re.compile(r"-?\d[\d.e-]*s"),
}


def warn_about_text(label: str, levels: Sequence[str], n_values: int) -> None:
    """Warn if an undeclared text column looks like numbers or like identifiers."""
    words = [level for level in levels if not _NUMERAL.fullmatch(level)]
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


def warn_about_unseen(
    column: Column, unseen: Sequence[str], levels: Sequence[str], none_match: bool
) -> None:
    """Warn if values are unseen because the column changed type, not because they are new."""
    # Such as 7 for the level "007", while 100 still matches.
    was_text = column.kinds == {"number"} and not set(unseen).isdisjoint(map(_as_number, levels))
    has_new_kind = none_match and set(map(_kind_of, unseen)).isdisjoint(map(_kind_of, levels))
    if not (was_text or has_new_kind):
        return
    warnings.warn(
        f"Reading values in {column.label} as unseen categories: {show(sorted(unseen))}. The "
        f"column seems to have changed type since fit, when it held {show(levels)}.",
        stacklevel=2,
    )


def _as_number(text: str) -> str | None:
    """The canonical text of the number written in `text`, if any."""
    return canonical_text(Decimal(text)) if len(text) < 400 and _NUMERAL.fullmatch(text) else None


def _kind_of(text: str) -> str:
    """The kind of value that has this canonical text."""
    if _as_number(text) == text:
        return "number"
    return next((kind for kind, form in _TEXT_OF_KIND.items() if form.fullmatch(text)), "category")
