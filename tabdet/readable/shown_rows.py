"""Rows as shap's plots take them: numbers to place and colour by, and values to print."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, Self

import numpy as np

from tabdet.readable.features import as_time
from tabdet.table import cells, levels
from tabdet.table.column import Column
from tabdet.table.columns import open_table
from tabdet.table.schema import Schema

_MOST_CHARACTERS = 48
_SECONDS_IN_A_YEAR = 31_556_952  # on average, in the Gregorian calendar


class Labelled(float):
    """A number that prints as a text. shap would give each distinct string a tick of its own, and
    fails on dates, which it formats as floats."""

    text: str

    def __new__(cls, number: float, text: str = "") -> Self:
        self = super().__new__(cls, number)
        self.text = text
        return self

    def __repr__(self) -> str:
        return self.text


def shown_rows(schema: Schema, X: Any) -> tuple[np.ndarray, np.ndarray]:
    """Floats and objects, both (rows, columns), for an X that the schema can encode."""
    table = open_table(X)
    shape = table.shape[0], len(schema.kinds)
    numbers, shown = np.full(shape, np.nan), np.full(shape, np.nan, object)
    for at, source in enumerate(schema.positions_in(X)):
        column, kind = table.read(source), schema.kinds[at]
        if kind == "category":
            numbers[:, at], shown[:, at] = _categories(column, schema.levels[at])
            continue
        column = column.as_dates(drop_others=True) if kind == "datetime" else column
        if column.kinds != {kind}:  # The model reads all of it as missing.
            continue
        own = column.numbers()[column.present]
        if kind == "number":
            printed = column.values if column.values.dtype == bool else own
        else:
            own, printed = _times(own, kind)
        numbers[column.present, at], shown[column.present, at] = own, printed
    return numbers, shown


def _categories(column: Column, known: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Unseen values follow the levels. A missing one is -1, as shap cannot put a tick at NaN."""
    texts, index = column.factorize_rows()
    places = levels.find(texts, levels.places_of(known))
    unseen = sorted(np.flatnonzero(np.isnan(places)).tolist(), key=texts.__getitem__)
    places[unseen] = len(known) + np.arange(len(unseen))
    printed = cells.object_array([*map(_printable, texts), "missing"])
    return np.append(places, -1)[index], printed[index]


def _printable(text: str) -> str:
    text = text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 1] + "…"
    # matplotlib parses what lies between two dollar signs as maths.
    return text.replace("$", r"\$") if text.count("$") > 1 else text


def _times(seconds: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """Dates count in years, which read well on an axis, and durations in seconds."""
    distinct, index = np.unique(seconds, return_inverse=True)
    numbers = 1970 + distinct / _SECONDS_IN_A_YEAR if kind == "datetime" else distinct
    texts = (time_text(as_time(each, kind)) for each in distinct.tolist())
    printed = cells.object_array(list(map(Labelled, numbers.tolist(), texts)))
    return numbers[index], printed[index]


def time_text(time: np.datetime64 | np.timedelta64) -> str:
    """To the microsecond, which is about what float64 keeps of a date."""
    if isinstance(time, np.timedelta64):
        seconds = float(time / np.timedelta64(1, "s"))
        text = str(timedelta(seconds=abs(seconds))).removesuffix(", 0:00:00")
        return f"-({text})" if seconds < 0 else text
    if time.dtype == "M8[ns]":
        time = (time + np.timedelta64(500, "ns")).astype("M8[us]")
    return str(np.datetime_as_string(time, unit="auto")).replace("T", " ")
