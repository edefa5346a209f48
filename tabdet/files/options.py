"""How a file is written, and what its columns are for: the `--data.*` options."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from tabdet.settings import BOOLEAN, CHECKED_LATER, Rule, check, integer, one_of, setting
from tabdet.table.target import CLASSIFICATION, OF_NUMBERS

_CHARACTER = Rule(lambda value: isinstance(value, str) and len(value) == 1, "one character")
_TEXT = Rule(lambda value: isinstance(value, str), "text")


@dataclass(kw_only=True)
class DataOptions:
    path: Any = setting(
        None, _TEXT.or_one_of(None), "The table: CSV, TSV, Parquet, or a folder of Parquet."
    )
    target: Any = setting(
        None, CHECKED_LATER, "The column to predict, or several, as a,b. For survival, time,event."
    )
    task: Any = setting(
        "auto",
        one_of("auto", CLASSIFICATION, *OF_NUMBERS),
        "classification, regression, ranking or survival. By default, text or up to 20 whole "
        "numbers are classes, and other numbers are for regression.",
    )
    ignore: Any = setting(None, CHECKED_LATER, "Columns to leave out, as a,b.")
    weight: Any = setting(None, CHECKED_LATER, "The column with each row's weight.")
    groups: Any = setting(
        None,
        CHECKED_LATER,
        "The column whose groups validation keeps whole; for ranking, the query.",
    )
    offset: Any = setting(None, CHECKED_LATER, "The column that is added to raw scores.")
    valid_path: Any = setting(
        None, _TEXT.or_one_of(None), "A table to stop early on, instead of held-out rows."
    )
    drop_unlabelled: Any = setting(False, BOOLEAN, "true leaves out rows that have no target.")
    delimiter: Any = setting(
        None,
        _CHARACTER.or_one_of("tab", r"\t", None),
        "What separates fields. By default it is detected.",
    )
    encoding: Any = setting(
        None, _TEXT.or_one_of(None), "Such as cp1252 or utf-16, if the file is not UTF-8."
    )
    header: Any = setting(
        None,
        BOOLEAN.or_one_of(None),
        "true or false: whether the first line has names. By default it has, unless it has "
        "numbers wherever the next lines do.",
    )
    skip: Any = setting(0, integer(0), "Lines above the table. By default a title is detected.")
    missing: Any = setting(
        None, CHECKED_LATER, "What else stands for no value, beside NA, NaN, NULL, ? and the like."
    )
    not_missing: Any = setting(None, CHECKED_LATER, "Any of those that are values after all.")
    decimal: Any = setting(
        None, one_of(".", ",", None), "The decimal mark, where a file is in doubt."
    )
    thousands: Any = setting(
        None, one_of(",", ".", " ", "'", None), "What separates thousands, if anything."
    )
    date_format: Any = setting(
        None, CHECKED_LATER, "Such as %d/%m/%Y, for dates in doubt or of a rare form."
    )

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> DataOptions:
        options = cls(**values)
        try:
            check(options)
        except ValueError as error:
            raise ValueError(f"--data.{error}") from None
        return options


def entries(value: Any) -> list[Any]:
    values = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    if any(isinstance(each, bool) for each in values):
        raise ValueError(f"YAML has read a word such as yes, no, on or off as {value}: quote it.")
    return values


def as_list(value: Any, whole: Collection[str] = ()) -> list[str]:
    """Flatten values written as `a`, `a,b` or `[a, b]`. A value that is in `whole` is not split."""
    found = []
    for text in map(str, entries(value)):
        inner = text[1:-1] if text.startswith("[") and text.endswith("]") else text
        parts = [each.strip().strip("'\"") for each in inner.split(",") if each.strip()]
        found += [text] if text in whole else parts
    return found


def task_option(task: str | None) -> str:
    """What `--data.task` calls a target's task. It has one word for one label and for several."""
    return task if task in OF_NUMBERS else CLASSIFICATION
