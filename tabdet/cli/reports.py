"""Tables and summaries for a person to read."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tabdet.files.columns import NOUNS
from tabdet.files.options import task_option
from tabdet.files.tables import TrainingTable
from tabdet.learning.fitted import Fitted
from tabdet.table import levels
from tabdet.table.cells import show
from tabdet.table.columns import Columns
from tabdet.table.target import OF_NUMBERS

_ROLES = {"y": "target", "weight": "weights", "offset": "offset", "groups": "groups"}


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    return "\n".join(("  " + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def scores(values: Mapping[str, float]) -> str:
    """A table of scores. The loss is left out if it duplicates log_loss, rmse or ndcg."""
    squared = values.get("rmse", np.nan) ** 2
    others = [values.get("log_loss", np.nan), squared, 1 - values.get("ndcg", np.nan)]
    is_repeat = np.isclose(values.get("loss", np.nan), others, rtol=0.01, atol=0)
    shown = {name: v for name, v in values.items() if name != "loss" or not is_repeat.any()}
    return aligned([(name, f"{value:.5g}") for name, value in shown.items()])


def leaderboard(blend: Any) -> str:
    return "Candidates\n" + textwrap.indent(str(blend.leaderboard_), "  ")


def text_columns(fitted: Fitted) -> list[int]:
    """The positions of the columns that a model reads as text. Those of 0.1.0 have none."""
    names, listed = fitted.encoding.columns.names, fitted.settings.get("text_features") or ()
    return [names.index(each) if names and isinstance(each, str) else each for each in listed]


def training_table(table: TrainingTable, is_inferred: bool, text: Collection[int] = ()) -> str:
    file, X = table.file, Columns(table.rows.X, "X")
    rows = {at: (name, "left out", "", "") for at, name in enumerate(file.names)}
    for role, noun in _ROLES.items():
        for name, reader in table.readers.get(role, {}).items():
            rows[reader.position] = (name, noun, "", "")
    for position, (name, reader) in enumerate(table.readers["X"].items()):
        column, kind = X.read(position), "text" if position in text else reader.kind
        if kind == "category" and name not in (table.listed.get("categorical_features") or ()):
            column = column.as_dates()  # as the model does
            kind = "datetime" if column.kinds == {"datetime"} else kind
        if not len(column.values):
            content = "no value"
        elif kind in ("category", "code", "text"):
            counts = levels.count(*column.factorize())
            named = set(levels.named(levels.keep(counts, column.label)))
            common = [level for level, _ in counts.most_common(4) if level in named]
            content = f"{len(counts):,}: {show(common, 3)}".removesuffix(": ")
        else:
            numbers = column.numbers()[column.present]
            content = " to ".join(map(_brief, column.values[[numbers.argmin(), numbers.argmax()]]))
        gaps = f"{column.n_missing:,}" if column.n_missing else ""
        rows[reader.position] = (name, NOUNS.get(kind, "left out"), gaps, content)
    lines = [f"Read {X.shape[0]:,} rows of {file.label}"]
    if not file.has_header:
        lines[0] += ", whose first line is data and not a header"
    shown = [row for at, row in rows.items() if at not in file.unused or not file.has_header]
    lines += [aligned([("column", "read as", "missing", "values"), *shown])]
    if table.task is not None:
        lines += ["", _task(table, is_inferred)]
    return "\n".join(lines)


def _task(table: TrainingTable, is_inferred: bool) -> str:
    kind = task_option(table.task)
    lines = [f"Task: {kind}" + (" (inferred; --data.task overrides it)" if is_inferred else "")]
    y = Columns(table.rows.y, "y")
    for position, name in enumerate(table.readers["y"]):
        column = y.read(position)
        if kind in OF_NUMBERS:
            ends = [column.values.min(), column.values.max()] if len(column.values) else []
            lines.append(f"  {name}: {' to '.join(map(_brief, ends)) or 'no value'}")
            continue
        counts = levels.count(*column.factorize()).most_common()
        classes = [f"{table.label_texts[name][text]!r} ({count:,})" for text, count in counts[:8]]
        more = f" and {len(counts) - 8:,} more" if len(counts) > 8 else ""
        lines.append(f"  {name}: {', '.join(classes)}{more}")
    return "\n".join(lines)


def _brief(value: object) -> str:
    value = value.astype("M8[us]").item() if isinstance(value, np.datetime64) else value
    return (
        f"{value:.7g}"
        if isinstance(value, float | np.floating)
        else str(value).removesuffix(" 00:00:00")
    )
