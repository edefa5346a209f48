"""Class labels: their order, their dtype and their form in a model file."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np

from tabdet.table import cells

_READERS: dict[str, Callable[[Any], Any]] = {
    "plain": lambda value: value,
    "bytes": bytes.fromhex,
    "decimal": Decimal,
    "datetime": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "timedelta": lambda parts: dt.timedelta(*parts),
    "ticks": lambda pair: np.array(pair[1]).astype(pair[0])[()],
}


def distinct(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The sorted distinct labels in some arrays, whatever the order of arrays and rows."""
    parts = [part for part in parts if len(part)] or parts[:1]
    dtype_kinds = {part.dtype.kind for part in parts}
    if len(dtype_kinds) == 1 and dtype_kinds != {"O"}:
        labels = np.unique(np.concatenate(parts))
        return labels + 0 if labels.dtype.kind == "f" else labels  # Adding 0 turns -0.0 into 0.0.
    # Where equal labels differ in type or repr, the sort decides which one is kept.
    variants = {(type(c), c if type(c) is str else repr(c)): c for part in parts for c in part}
    by_text: dict[str, Any] = {}
    for label in sorted(variants.values(), key=_sort_key):
        by_text.setdefault(cells.canonical_text(label), label)
    return _natural_array(list(by_text.values()), {label_type for label_type, _ in variants})


def are_flags(classes: np.ndarray) -> bool:
    """Whether there are none but 0 and 1, as numbers or bools."""
    return all(cells.kind_of(label.__class__) == "number" and label in (0, 1) for label in classes)


def flags_like(by_column: Sequence[np.ndarray]) -> np.ndarray:
    """0 and 1, in a dtype that suits all of these classes."""
    dtypes = [classes.dtype for classes in by_column if classes.dtype != object]
    return np.array([0, 1], np.result_type(*dtypes or [np.dtype(np.int64)]))


def of_both_flags(of_one: np.ndarray) -> np.ndarray:
    """(rows, 2): the probabilities of 0 and of 1."""
    return np.column_stack([1 - of_one, of_one])


def by_task(classes: Any, probabilities: np.ndarray) -> Any:
    """Split the columns into a list, if `classes` is a list with the labels of each task."""
    if not isinstance(classes, list):
        return probabilities
    return np.split(probabilities, np.cumsum([len(own) for own in classes[:-1]], dtype=int), 1)


def most_probable(classes: Any, probabilities: np.ndarray) -> np.ndarray:
    if not isinstance(classes, list):
        return classes[probabilities.argmax(1)]
    columns = list(map(most_probable, classes, by_task(classes, probabilities)))
    # Use objects if the tasks' label types differ, or NumPy would cast them to a common one.
    is_uniform = len({column.dtype.kind for column in columns}) == 1
    return np.stack([own if is_uniform else cells.object_array(own) for own in columns], 1)


def to_json(labels: np.ndarray) -> dict[str, Any]:
    return {"dtype": labels.dtype.str, "labels": [_write(label) for label in labels]}


def from_json(state: dict[str, Any]) -> np.ndarray:
    labels = [_READERS[form](value) for form, value in state["labels"]]
    return np.array(labels, state["dtype"])


def _sort_key(label: Any) -> tuple[Any, ...]:
    kind, text = cells.kind_of(label.__class__), cells.canonical_text(label)
    value: Any = text
    if kind == "number":
        value = Decimal(text)
    elif kind != "category":
        value = cells.seconds(cells.object_array([label]))[0]
    return kind, value, text, type(label).__name__, repr(label)


def _natural_array(labels: list[Any], types: set[type]) -> np.ndarray:
    """Plain numbers in a numeric dtype if it holds them exactly, and all else as objects."""
    objects = cells.object_array(labels)
    if all(issubclass(label_type, bool | np.bool_) for label_type in types):
        return objects.astype(bool)
    if any(cells.kind_of(label_type) != "number" or label_type is Decimal for label_type in types):
        return objects
    if all(issubclass(label_type, Integral | np.bool_) for label_type in types):
        return objects.astype(np.int64) if all(abs(int(n)) < 2**63 for n in labels) else objects
    return objects.astype(float) + 0 if all(abs(int(n)) <= 2**53 for n in labels) else objects


def _write(label: Any) -> list[Any]:
    """A label as the name of its reader and a JSON value."""
    if getattr(label, "tzinfo", None) is None:
        label = getattr(label, "asm8", label)  # pandas times, with their nanoseconds.
    if isinstance(label, np.datetime64 | np.timedelta64):
        return ["ticks", [label.dtype.str, int(label.astype(np.int64))]]
    label = label.item() if isinstance(label, np.generic) else label
    if type(label) in (bool, int, float):
        return ["plain", label]
    if isinstance(label, bytes):
        return ["bytes", label.hex()]
    if isinstance(label, Decimal):
        return ["decimal", str(label)]
    if isinstance(label, dt.timedelta):
        return ["timedelta", [label.days, label.seconds, label.microseconds]]
    for form in (dt.datetime, dt.date, dt.time):
        if isinstance(label, form):
            return [form.__name__, label.isoformat()]
    # An enum or an interval could only be rebuilt by running code that the file names.
    return ["plain", cells.canonical_text(label)]
