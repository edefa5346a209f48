"""What a file's target columns hold: the task that they suggest, and their class labels."""

from __future__ import annotations

import json
import warnings
from typing import Any

import numpy as np

from tabdet.files import columns
from tabdet.files.cell_format import CellFormat
from tabdet.files.table_file import folded
from tabdet.table.cells import show
from tabdet.table.coded import Coded
from tabdet.table.target import CLASSIFICATION, MULTITASK, OF_NUMBERS, REGRESSION

_MOST_CLASSES_TO_INFER = 20


def task_of(choice: str, targets: dict[str, np.ndarray]) -> str | None:
    if choice == "auto" and targets and all(own.dtype != object for own in targets.values()):
        distinct = (np.unique(own[own == own]) for own in targets.values())
        are_classes = all(len(v) <= _MOST_CLASSES_TO_INFER and not (v % 1).any() for v in distinct)
        choice = CLASSIFICATION if are_classes else REGRESSION
    kind = choice if choice in OF_NUMBERS else CLASSIFICATION if len(targets) == 1 else MULTITASK
    return kind if targets else None


def read_labels(
    texts: Any, kind: str, form: CellFormat, task: str, is_parquet: bool
) -> tuple[Any, Any]:
    """Labels as Python would hold them, and each class as written, by its canonical text."""
    if isinstance(texts, Coded):
        texts = texts.compacted()
        labels, label_texts = read_labels(texts.cells, kind, form, task, is_parquet)
        return Coded(labels, texts.codes), label_texts
    distinct = sorted(set(texts) - {None})
    numbers = [text for text in distinct if form.look(text) == "number"]
    if task == "auto" and len(numbers) > _MOST_CLASSES_TO_INFER:
        raise ValueError(f"A target is text with many numbers ({show(numbers)}). Pass --data.task.")
    codes = {text: form.as_code(text) or "" for text in distinct}
    is_text = kind not in ("number", "flag") or not all(codes.values())
    if twins := columns.twins({text: folded(text) for text in distinct} if is_text else codes):
        result = "different classes" if is_text else "one class"
        warnings.warn(f"The labels {show(twins)} are read as {result}.", stacklevel=1)
    if is_text:
        return texts, {text: text for text in distinct}
    number = float if is_parquet and any(text.endswith(".0") for text in distinct) else json.loads
    values = {text: c == "1" if kind == "flag" else number(c) for text, c in codes.items()}
    label_texts = {code: text for text, code in reversed(codes.items())}
    return np.array(list(map(values.get, texts)), object), label_texts
