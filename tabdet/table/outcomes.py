"""Reading the targets of ranking and survival."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabdet.table.cells import show
from tabdet.table.column import Column
from tabdet.table.columns import Frame

_HIGHEST_RELEVANCE = 31
NO_QUERIES = "Ranking needs groups, which names each row's query."
EVENT_CODES = (
    "Events must be 1 or True where they happened, and 0 or False where the row is censored"
)
SURVIVAL_FORMS = (
    "y must have two columns, the time and whether the event happened then, or be a structured "
    "array with these two fields"
)


def without_fields(y: Any) -> Any:
    """A structured array as a frame."""
    names = getattr(getattr(y, "dtype", None), "names", None)
    return Frame({name: np.asarray(y)[name] for name in names}) if names else y


def relevance(columns: list[Column]) -> np.ndarray:
    """(rows, 1)."""
    if len(columns) != 1:
        raise ValueError(f"y must have one relevance for each row, not {len(columns)} columns.")
    grades = _numbers(columns[0], "Relevance")
    if (grades < 0).any():
        raise ValueError(
            f"Relevance must not be negative, but {columns[0].label} holds {grades.min():g}. "
            "Shift it, so that the least relevant rows have 0."
        )
    if (grades > _HIGHEST_RELEVANCE).any():
        raise ValueError(
            f"Relevance must be at most {_HIGHEST_RELEVANCE}, as a row's gain is 2**y - 1, but "
            f"{columns[0].label} holds {grades.max():g}. For a gain of y itself, pass log2(1 + y)."
        )
    return grades[:, None] + 0.0


def times_and_events(columns: list[Column]) -> np.ndarray:
    """(rows, 2). The time comes first, unless only the first column has the dtype bool."""
    if len(columns) != 2:
        raise ValueError(f"{SURVIVAL_FORMS}, but has {len(columns)}.")
    is_reversed = [each.values.dtype == bool for each in columns] == [True, False]
    time, event = columns[::-1] if is_reversed else columns
    times = _numbers(time, "Times")
    if event.kinds - {"number"}:
        raise ValueError(
            f"{EVENT_CODES}, but {event.label} holds {event.examples(other_than='number')}. "
            "Compare it with the value that means an event, and pass the result."
        )
    events = event.numbers()
    if others := [f"{each:g}" for each in np.unique(events[(events != 0) & (events != 1)])[:9]]:
        advice = " The time comes first." * bool(np.isin(times, (0, 1)).all())
        raise ValueError(f"{EVENT_CODES}, but {event.label} holds {show(others)}.{advice}")
    if (times < 0).any():
        raise ValueError(f"Times must not be negative, but {time.label} holds {times.min():g}.")
    return np.column_stack([times, events]) + 0.0


def _numbers(column: Column, noun: str) -> np.ndarray:
    if column.kinds - {"number"}:
        advice = " Count them in a unit, such as days." * bool(
            column.kinds - {"category", "number"}
        )
        raise ValueError(
            f"{noun} must be numbers, but {column.label} holds "
            f"{column.examples(other_than='number')}.{advice}"
        )
    return column.numbers()
