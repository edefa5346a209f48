"""Assigning a file's columns to roles (X, y, weight...), for training or for a fitted model."""

from __future__ import annotations

import json
import re
import warnings
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tabdet.cli import columns
from tabdet.cli.cell_format import CellFormat
from tabdet.cli.columns import Arrays, ByName, Reader, Readers
from tabdet.cli.main import say
from tabdet.cli.options import DataOptions, as_list
from tabdet.cli.source import Source
from tabdet.cli.table_file import TableFile, folded, numbered
from tabdet.table import levels
from tabdet.table.cells import show
from tabdet.table.columns import Frame
from tabdet.table.schema import Schema
from tabdet.table.table import Rows
from tabdet.table.target import CLASSIFICATION, MULTITASK, REGRESSION

_MOST_CLASSES_TO_INFER = 20
_CODE = re.compile(r"0\d\d|9\d{15}|\d{17}")  # A float would drop its first or last digits.


class TrainingTable(NamedTuple):
    rows: Rows
    task: str | None
    listed: dict[str, Any]  # the settings that list columns, with the inputs' own names
    label_texts: dict[str, dict[str, str]]  # for each target, each class as written in the file
    file: TableFile
    readers: Readers
    row_numbers: np.ndarray  # among the file's data rows, from 1; some may have been dropped


def read_training(
    source: Source, options: DataOptions, settings: dict[str, Any], schema: Schema | None
) -> TrainingTable:
    """`settings` are those that list columns, and `schema` is a pretrainer's."""
    expected = [*as_list(options.target), *((schema and schema.names) or ())]
    file = TableFile(source, options, expected)
    readers = extra_readers(file, options, ("weight", "offset", "groups"))
    targets = file.find_all(options.target, "--data.target")
    used = [*targets, *(each.position for own in readers.values() for each in own.values())]
    if repeated := [at for at in targets if used.count(at) > 1]:
        raise ValueError(f"Column {file.names[repeated[0]]!r} is given for two purposes.")
    taken = used + file.find_all(options.ignore, "--data.ignore")
    if not (features := [at for at in file.possible_inputs if at not in taken]):
        raise ValueError(f"{file.label} has no column to learn from, only {show(file.names)}.")
    listed = {name: file.find_all(own, f"--model.{name}") for name, own in settings.items()}
    for name, own in listed.items():
        if strays := [file.names[at] for at in own if at not in features]:
            raise ValueError(f"--model.{name} names {strays[0]!r}, which is no input.")
    file.survey([] if file.kinds else used + features)
    if schema is None:
        readers["X"] = _new_readers(file, features, listed)
    else:
        readers["X"] = model_readers(file, schema, features)
        if odd := set(features) ^ {each.position for each in readers["X"].values()}:
            name = file.names[min(odd)]
            raise ValueError(f"The inputs differ from the pretrainer's in {name!r}.")
    kinds = list(map(file.kind_of, targets))
    labels = readers["y"] = {file.names[at]: Reader(at, "category") for at in targets}
    if options.task == REGRESSION or (options.task == "auto" and set(kinds) == {"number"}):
        readers["y"] = {file.names[at]: Reader(at, "number") for at in targets}
    arrays, kept = labelled(file, readers, options)
    task, label_texts = _task(options.task, arrays["y"]), {}
    if task not in (None, REGRESSION):  # Classes keep their own text, even if they are numbers.
        readers["y"], (texts,) = labels, columns.read_chunks(file, {"y": labels})
        for name, at, kind in zip(labels, targets, kinds, strict=True):
            found = _labels(texts["y"][name][kept], kind, file.format_of(at), options.task)
            arrays["y"][name], label_texts[name] = found
    inputs = {reader.position: name for name, reader in readers["X"].items()}
    names = {name: [inputs[at] for at in own] or None for name, own in listed.items()}
    return TrainingTable(as_rows(arrays), task, names, label_texts, file, readers, kept + 1)


def read_like(table: TrainingTable, source: Source, options: DataOptions) -> Rows:
    """Read a validation file, with the column kinds of the training file."""
    first, readers = table.file, {role: dict(own) for role, own in table.readers.items()}
    file = TableFile(source, options, first.names * first.has_header, first.as_record())
    for role, own in readers.items():
        for name, each in own.items():
            known = Counter(list(table.label_texts.get(name, ())))
            if role == "X" and each.kind in ("category", "code", "text") and not each.levels:
                known = Counter(filter(None, table.rows.X.arrays[name]))
            is_open = each.is_open or (role == "X" and levels.is_open(known))
            at = file.find(first.names[each.position], "the model")
            own[name] = Reader(at, each.kind, each.levels or tuple(known), is_open)
    return as_rows(labelled(file, readers, options)[0])


def file_for_model(source: Source, options: DataOptions, schema: Schema, record: Any) -> TableFile:
    """A file without a header takes the names of the training file, or of the model's inputs."""
    file = TableFile(source, options, schema.names or (), record)
    if file.has_header or schema.names is None:
        return file
    layouts = {len(names): list(names) for names in (schema.names, record.get("columns", ()))}
    width = len(file.names)
    names = layouts.get(width) or layouts.get(width - (width - 1 in file.unused))
    if not names or (record.get("has_header", True) and options.header is None):
        raise ValueError(
            f"The first line of {file.label} has none of the model's columns ({show(schema.names)}"
            "). If it has them, or all those of training, in order, pass --data.header false."
        )
    file.names = names
    return file


def model_readers(file: TableFile, schema: Schema, free: list[int], text: Any = ()) -> ByName:
    """A model that was fitted on an array takes the `free` columns, in order."""
    if schema.names is None and len(free) != len(schema.kinds):
        raise ValueError(
            f"The model was fitted on an array of {len(schema.kinds)} columns without names, but "
            f"{file.label} has {len(free)} to offer. Leave others out with --data.ignore."
        )
    readers = {}
    for at, name in enumerate(schema.names or map(numbered, range(len(free)))):
        kind = "blank" if at in schema.blank else "text" if at in text else schema.kinds[at]
        position = file.find(name, "the model") if schema.names else free[at]
        readers[name] = Reader(position, kind, schema.levels[at], at in (*text, *schema.open_ended))
    return readers


def extra_readers(file: TableFile, options: DataOptions, roles: tuple[str, ...]) -> Readers:
    readers = {}
    for role in roles:
        positions = file.find_all(getattr(options, role), f"--data.{role}")
        if len(positions) > 1 and role != "offset":
            raise ValueError(f"--data.{role} takes one column, not {len(positions)}.")
        kind = "code" if role == "groups" else "number"
        readers[role] = {file.names[at]: Reader(at, kind) for at in positions}
    return readers


def as_rows(arrays: Arrays) -> Rows:
    def part(role: str) -> Any:
        own = arrays.get(role, {})
        if len(own) > 1:
            return Frame(own) if role == "y" else np.column_stack(list(own.values()))
        return next(iter(own.values()), None)

    return Rows(Frame(arrays["X"]), *map(part, ("y", "weight", "offset", "groups")))


def _new_readers(file: TableFile, features: list[int], listed: dict[str, Any]) -> ByName:
    """Columns of codes join the listed categories, unless that list is given as empty."""
    finds_codes, texts = listed.get("categorical_features") != [], listed.get("text_features", ())
    declared, readers = listed.setdefault("categorical_features", []), {}
    for at in features:
        name, kind, cells = file.names[at], file.kind_of(at), file.cells.get(at, ())
        file.find(name, "the model")  # Raises if the name is used twice.
        is_code = kind == "number" and "".join(cells).isdigit() and any(map(_CODE.match, cells))
        if is_code and finds_codes and at not in [*declared, *texts]:
            say(f"reading {name!r} as codes, not numbers. See --model.categorical_features [].")
            declared.append(at)
        if at in declared:
            is_plain = not is_code and len(set(map(file.cell_format.look, cells))) < 2
            kind = "code" if is_plain and kind in ("number", "flag") else "category"
        readers[name] = Reader(at, "text" if at in texts else kind, is_open=at in texts)
    return readers


def labelled(file: TableFile, readers: Readers, options: DataOptions) -> tuple[Arrays, np.ndarray]:
    """The rows with a weight and a target, and where they are."""
    (arrays,) = columns.read_chunks(file, readers)
    counts = np.ones(len(next(iter(arrays["X"].values()))), bool)
    counts &= next(iter(arrays["weight"].values()), 1) != 0
    for role in ("weight", "offset", "groups", "y"):
        for name, own in arrays.get(role, {}).items():
            gaps = np.equal(own, np.array(None)) if own.dtype == object else np.isnan(own)
            if (gaps := gaps & counts).any() and not (role == "y" and options.drop_unlabelled):
                hint = " See --data.drop_unlabelled and --data.not_missing." * (role == "y")
                raise ValueError(
                    f"Column {name!r} needs a value, but has none in {gaps.sum()} row(s) of "
                    f"{file.label}, first in data row {gaps.argmax() + 1}.{hint}"
                )
            counts &= ~gaps
    if not len(kept := np.flatnonzero(counts)):
        raise ValueError(f"No row of {file.label} has both a target and a weight above 0.")
    rows = slice(None) if counts.all() else kept
    return {role: {name: a[rows] for name, a in own.items()} for role, own in arrays.items()}, kept


def _task(choice: str, targets: dict[str, np.ndarray]) -> str | None:
    if choice == "auto" and targets and all(own.dtype != object for own in targets.values()):
        distinct = map(np.unique, targets.values())
        are_classes = all(len(v) <= _MOST_CLASSES_TO_INFER and not (v % 1).any() for v in distinct)
        choice = CLASSIFICATION if are_classes else REGRESSION
    kind = choice if choice == REGRESSION else CLASSIFICATION if len(targets) == 1 else MULTITASK
    return kind if targets else None


def _labels(texts: np.ndarray, kind: str, form: CellFormat, task: str) -> tuple[np.ndarray, Any]:
    """Labels as Python would hold them, and each class as written, by its canonical text."""
    distinct = sorted(set(texts))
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
    values = {text: c == "1" if kind == "flag" else json.loads(c) for text, c in codes.items()}
    label_texts = {code: text for text, code in reversed(codes.items())}
    return np.array(list(map(values.get, texts)), object), label_texts
