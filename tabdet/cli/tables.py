"""Assigning a file's columns to roles (X, y, weight...), for training or for a fitted model."""

from __future__ import annotations

import warnings
from collections import Counter
from dataclasses import replace
from shlex import quote
from typing import Any, NamedTuple

import numpy as np

from tabdet.cli import columns
from tabdet.cli.cell_format import CellFormat
from tabdet.cli.columns import Arrays, Reader, Readers
from tabdet.cli.options import DataOptions, as_list
from tabdet.cli.source import Source
from tabdet.cli.survey import looks
from tabdet.cli.table_file import TableFile, folded, numbered, say
from tabdet.table.cells import show
from tabdet.table.columns import Frame
from tabdet.table.schema import Schema
from tabdet.table.table import Rows
from tabdet.table.target import CLASSIFICATION, MULTITASK, REGRESSION

_MOST_CLASSES_TO_INFER = 20


class TrainingTable(NamedTuple):
    rows: Rows
    task: str | None
    declared: list[str]  # the columns that categorical_features names
    label_texts: dict[str, dict[str, str]]  # for each target, each class as written in the file
    file: TableFile
    readers: Readers
    row_numbers: np.ndarray  # among the file's data rows, from 1; some may have been dropped


def read_training(
    source: Source, options: DataOptions, categorical: Any, schema: Schema | None
) -> TrainingTable:
    """`schema` is a pretrainer's. With no target, the task is None."""
    expected = [*as_list(options.target), *((schema and schema.names) or ())]
    file = TableFile(source, options, expected)
    readers = extra_readers(file, options, ("weight", "offset", "groups"))
    targets = file.find_all(options.target, "--data.target")
    used = [*targets, *(each.position for own in readers.values() for each in own.values())]
    if repeated := [at for at in targets if used.count(at) > 1]:
        raise ValueError(f"Column {file.names[repeated[0]]!r} is given for two purposes.")
    taken = used + file.find_all(options.ignore, "--data.ignore")
    features = [at for at in file.possible_inputs if at not in taken]
    if not features:
        raise ValueError(f"{file.label} has no column to learn from, only {show(file.names)}.")
    declared = file.find_all(categorical, "--model.categorical_features")
    if strays := [file.names[at] for at in declared if at not in features]:
        raise ValueError(f"--model.categorical_features names {strays[0]!r}, which is no input.")
    if file.kinds is None:
        file.survey(used + features)
    codes = [at for at in features if at in file.surveys and file.surveys[at].holds_codes]
    codes *= schema is None and bool(declared or categorical is None)
    if undeclared := [file.names[at] for at in codes if at not in declared]:
        say(
            f"reading {show(undeclared)} as categories, since numbers would lose digits. "
            "--model.categorical_features [] makes them numbers."
        )
    declared += [at for at in codes if at not in declared]
    if schema is None:
        for at in features:
            file.find(file.names[at], "the model")  # Raises if the name is used twice.
        readers["X"] = {file.names[at]: _reader(file, at, at in declared) for at in features}
    else:
        readers["X"] = model_readers(file, schema, features)
        if clash := [name for name, each in readers["X"].items() if each.position not in features]:
            raise ValueError(
                f"The pretrainer has {clash[0]!r} among its inputs, so here it can be neither a "
                "target nor left out. Pretrain again, with --data.ignore."
            )
        if extra := sorted(set(features) - {each.position for each in readers["X"].values()}):
            raise ValueError(
                f"The pretrainer was not fitted on {show([file.names[at] for at in extra])}. "
                "Leave such columns out with --data.ignore."
            )
    kinds = list(map(file.kind_of, targets))
    labels = readers["y"] = {file.names[at]: Reader(at, "category") for at in targets}
    if options.task == REGRESSION or (options.task == "auto" and set(kinds) == {"number"}):
        advice = "If the column holds classes, pass --data.task classification."
        readers["y"] = {file.names[at]: Reader(at, "number", None, advice) for at in targets}
    arrays = columns.read_whole(file, readers)
    n_rows = len(next(iter(arrays["X"].values())))
    arrays = _labelled(arrays | {"row": {"": np.arange(1, n_rows + 1)}}, file, options)
    numbers, task, label_texts = arrays.pop("row")[""], _task(options.task, arrays["y"]), {}
    if task not in (None, REGRESSION):
        if readers["y"] is not labels:  # The numbers are classes, which keep their own text.
            readers["y"], texts = labels, columns.read_whole(file, {"y": labels})["y"]
            arrays["y"] = {name: own[numbers - 1] for name, own in texts.items()}
        for name, at, kind in zip(labels, targets, kinds, strict=True):
            if options.task == "auto":
                _refuse_numbers_as_labels(name, arrays["y"][name], file)
            arrays["y"][name], label_texts[name] = _labels(
                arrays["y"][name], kind, file.format_of(at)
            )
    inputs = {reader.position: name for name, reader in readers["X"].items()}
    categories = [inputs[at] for at in declared]
    return TrainingTable(as_rows(arrays), task, categories, label_texts, file, readers, numbers)


def read_like(table: TrainingTable, source: Source, options: DataOptions) -> Rows:
    """Read a validation file, with the column kinds of the training file."""
    file = TableFile(source, options, table.file.names if table.file.has_header else ())
    file.follow(table.file.style)
    readers = {
        role: {
            name: replace(each, position=file.find(table.file.names[each.position], "the model"))
            for name, each in own.items()
        }
        for role, own in table.readers.items()
    }
    for name, each in readers["X"].items():
        if each.kind in ("category", "code"):
            levels = list(set(table.rows.X.arrays[name]) - {None})
            readers["X"][name] = replace(each, levels=levels, n_unseen=0)
    for name, label_texts in table.label_texts.items():
        readers["y"][name] = replace(readers["y"][name], kind="category", levels=list(label_texts))
    return read_for_scoring(file, readers, options)


def read_for_scoring(file: TableFile, readers: Readers, options: DataOptions) -> Rows:
    """The labelled rows of a file, whose classes must all be known from training."""
    arrays = columns.read_whole(file, readers)
    for name, reader in readers["y"].items():
        if reader.n_unseen:
            raise ValueError(
                f"{name!r} in {file.label} has classes that training did not: "
                f"{show(reader.unseen)}. The classes are {show(reader.levels or (), 10)}."
            )
    return as_rows(_labelled(arrays, file, options))


def file_for_model(source: Source, options: DataOptions, schema: Schema, record: Any) -> TableFile:
    """A file without a header takes the names of the training file, or of the model's inputs."""
    was_headerless = not record.get("has_header", True)
    file = TableFile(source, options, () if was_headerless else schema.names or ())
    if was_headerless and options.header is None and file.kinds is None:
        is_named = set(file.names) >= set(schema.names or ()) and file.has_header
        file = TableFile(source, replace(options, header=is_named))
    file.follow(record.get("style", {}))
    if file.has_header or schema.names is None:
        return file
    if not was_headerless and options.header is None:
        raise ValueError(
            f"The first line of {file.label} has none of the model's columns "
            f"({show(schema.names)}). If the file has them all in that order, without their "
            "names, pass --data.header false."
        )
    layouts = {len(names): list(names) for names in (schema.names, record.get("columns", ()))}
    if len(file.names) not in layouts and len(file.names) - 1 in file.unused:
        file.names.pop()  # Each line ends with a separator.
    if len(file.names) not in layouts:
        raise ValueError(
            f"{file.label} has no header, so it needs the model's {len(schema.names)} input "
            f"columns or all those of the training file, but it has {len(file.names)}."
        )
    file.names = layouts[len(file.names)]
    return file


def model_readers(file: TableFile, schema: Schema, free: list[int]) -> dict[str, Reader]:
    """A model that was fitted on an array takes the `free` columns, in order."""
    if schema.names is not None:
        names = list(schema.names)
        positions = [file.find(name, "the model") for name in names]
    elif len(free) == len(schema.kinds):
        names, positions = list(map(numbered, range(len(free)))), free
    else:
        raise ValueError(
            f"The model was fitted on an array of {len(schema.kinds)} columns without names, but "
            f"{file.label} has {len(free)} to offer. Leave others out with --data.ignore."
        )
    kinds = ["blank" if at in schema.blank else kind for at, kind in enumerate(schema.kinds)]
    inputs = zip(names, positions, kinds, schema.levels, strict=True)
    return {name: Reader(at, kind, levels or None) for name, at, kind, levels in inputs}


def extra_readers(file: TableFile, options: DataOptions, roles: tuple[str, ...]) -> Readers:
    readers = {}
    for role in roles:
        positions = file.find_all(getattr(options, role), f"--data.{role}")
        if len(positions) > 1 and role != "offset":
            raise ValueError(f"--data.{role} takes one column, not {len(positions)}.")
        kind = "code" if role == "groups" else "number"
        readers[role] = {file.names[at]: Reader(at, kind) for at in positions}
    return readers


def _labelled(arrays: Arrays, file: TableFile, options: DataOptions) -> Arrays:
    """Drop rows of weight 0. Rows without a target are an error, unless `drop_unlabelled`."""
    counts = next(iter(arrays.get("weight", {}).values()), np.float64(1)) != 0
    for role in ("weight", "offset", "groups"):
        for name, values in arrays.get(role, {}).items():
            if (gaps := _gaps(values) & counts).any():
                raise ValueError(
                    f"Column {name!r} of {file.label}, for --data.{role}, has no value in data "
                    f"row {gaps.argmax() + 1}."
                )
    for name, values in arrays["y"].items():
        gaps = _gaps(values) & counts
        if gaps.any() and not options.drop_unlabelled:
            raise ValueError(
                f"The target {name!r} is missing in {gaps.sum()} row(s) of {file.label}, first in "
                f"data row {gaps.argmax() + 1}. To leave those out, pass --data.drop_unlabelled "
                "true. If a word such as NA is a class, pass --data.not_missing NA."
            )
        counts = counts & ~gaps
    if np.all(counts):
        return arrays
    if not np.any(counts):
        raise ValueError(f"No row of {file.label} has both a target and a weight above 0.")
    return {role: {name: a[counts] for name, a in own.items()} for role, own in arrays.items()}


def as_rows(arrays: Arrays) -> Rows:
    def part(role: str) -> Any:
        own = arrays.get(role, {})
        if len(own) > 1:
            return Frame(own) if role == "y" else np.column_stack(list(own.values()))
        return next(iter(own.values()), None)

    return Rows(Frame(arrays["X"]), *map(part, ("y", "weight", "offset", "groups")))


def _gaps(values: np.ndarray) -> np.ndarray:
    return np.equal(values, np.array(None)) if values.dtype == object else np.isnan(values)


def _reader(file: TableFile, at: int, is_declared: bool) -> Reader:
    own, kind = file.surveys.get(at), file.kind_of(at)
    if is_declared:
        is_plain = not own or (len(own.looks) < 2 and not own.holds_codes)
        return Reader(at, "code" if is_plain and kind in ("number", "flag") else "category")
    name = quote(file.names[at])
    advice = f"To read the column as categories, pass --model.categorical_features {name}."
    return Reader(at, kind, None, advice)


def _task(choice: str, targets: dict[str, np.ndarray]) -> str | None:
    if not targets:
        return None
    if choice == "auto" and all(own.dtype != object for own in targets.values()):
        distinct = map(np.unique, targets.values())
        are_classes = all(len(v) <= _MOST_CLASSES_TO_INFER and not (v % 1).any() for v in distinct)
        choice = CLASSIFICATION if are_classes else REGRESSION
    if choice == REGRESSION:
        return choice
    return CLASSIFICATION if len(targets) == 1 else MULTITASK


def _refuse_numbers_as_labels(name: str, texts: np.ndarray, file: TableFile) -> None:
    distinct = sorted(set(texts))
    if (n_numbers := looks(file.cell_format, distinct)["number"]) > _MOST_CLASSES_TO_INFER:
        raise ValueError(
            f"The target {name!r} is text, yet holds {n_numbers} different numbers "
            f"({show([distinct[0], distinct[-1]])}). Pass --data.task regression or classification."
        )


def _labels(texts: np.ndarray, kind: str, form: CellFormat) -> tuple[np.ndarray, dict[str, str]]:
    """Parse numeric and boolean labels, so that the model equals one fitted from Python.

    Also returns each class as written in the file, keyed by its canonical text.
    """
    distinct = sorted(set(texts))
    codes = {text: form.as_code(text) for text in distinct}
    if kind not in ("number", "flag") or None in codes.values():
        counts = Counter(map(folded, distinct))
        if twins := [text for text in distinct if counts[folded(text)] > 1]:
            warnings.warn(f"The labels {show(twins)} are read as different classes.", stacklevel=1)
        return texts, {text: text for text in distinct}
    label_texts = {str(code): text for text, code in reversed(codes.items())}
    if merged := [text for text in distinct if text not in label_texts.values()]:
        twin = label_texts[str(codes[merged[0]])]
        warnings.warn(f"The labels {twin!r} and {merged[0]!r} are read as one class.", stacklevel=1)
    values = {text: _value(str(code), kind) for text, code in codes.items()}
    return np.array([values[text] for text in texts], object), label_texts


def _value(code: str, kind: str) -> Any:
    if kind == "flag":
        return code == "1"
    return int(code) if code.lstrip("-").isdigit() else float(code)
