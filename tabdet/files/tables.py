"""Assigning a file's columns to roles (X, y, weight...), for training or for a fitted model."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from tabdet.files import columns, tiles
from tabdet.files.columns import Arrays, ByName, Reader, Readers
from tabdet.files.notices import say
from tabdet.files.options import DataOptions, as_list
from tabdet.files.source import Source
from tabdet.files.table_file import TableFile, numbered
from tabdet.files.targets import read_labels, task_of
from tabdet.table import levels
from tabdet.table.cells import show
from tabdet.table.coded import Coded
from tabdet.table.columns import Frame
from tabdet.table.outcomes import EVENT_CODES
from tabdet.table.schema import Schema
from tabdet.table.table import Rows
from tabdet.table.target import OF_NUMBERS, SURVIVAL

_FLAGS = "0", "1"
_CODE = re.compile(r"0\d\d|9\d{15}|\d{17}")  # A float would drop its first or last digits.


class TrainingTable(NamedTuple):
    rows: Rows
    task: str | None
    listed: dict[str, Any]  # the settings that list columns, with the inputs' own names
    label_texts: dict[str, dict[str, str]]  # for each target, each class as written in the file
    file: TableFile
    readers: Readers
    is_kept: np.ndarray  # for each of the file's data rows


class Layout(NamedTuple):
    """What a training file's columns are for."""

    file: TableFile
    options: DataOptions
    extras: Readers  # of the weights, offsets and groups
    targets: list[int]
    features: list[int]

    @classmethod
    def of(cls, source: Source, options: DataOptions, schema: Schema | None) -> Layout:
        expected = [*as_list(options.target), *((schema and schema.names) or ())]
        file = TableFile(source, options, expected)
        extras = extra_readers(file, options, ("weight", "offset", "groups"))
        targets = file.find_all(options.target, "--data.target")
        used = [*targets, *(each.position for own in extras.values() for each in own.values())]
        if repeated := [at for at in targets if used.count(at) > 1]:
            raise ValueError(f"Column {file.names[repeated[0]]!r} is given for two purposes.")
        taken = used + file.find_all(options.ignore, "--data.ignore")
        if not (features := [at for at in file.possible_inputs if at not in taken]):
            raise ValueError(f"{file.label} has no column to learn from, only {show(file.names)}.")
        file.survey([] if file.is_parquet else used + features)
        return cls(file, options, extras, targets, features)


def read_training(
    source: Source,
    options: DataOptions,
    settings: dict[str, Any],
    schema: Schema | None,
    in_memory: bool = False,
) -> TrainingTable:
    """`settings` are the options that list columns, and `schema` is a pretrainer's."""
    layout = Layout.of(source, options, schema)
    file, features = layout.file, layout.features
    listed = {name: file.find_all(own, f"--model.{name}") for name, own in settings.items()}
    for name, own in listed.items():
        if strays := [file.names[at] for at in own if at not in features]:
            raise ValueError(f"--model.{name} names {strays[0]!r}, which is not an input.")
    if schema is None:
        inputs = new_readers(file, features, listed)
    else:
        inputs = model_readers(file, schema, features)
        needed = {each.position for each in inputs.values()}
        if extra := [file.names[at] for at in features if at not in needed]:
            raise ValueError(
                f"{file.label} has an extra input, {extra[0]!r}, which the pretrainer was not "
                "fitted on. Leave it out with --data.ignore."
            )
        if missing := [file.names[at] for at in sorted(needed - set(features))]:
            raise ValueError(
                f"The pretrainer's input {missing[0]!r} is missing, as it is ignored or has "
                "another purpose here. Keep it as an input, or pretrain without it."
            )
    return read_rows(layout, inputs, listed, None if in_memory else tiles.WHOLE)


def read_rows(
    layout: Layout, inputs: ByName, listed: dict[str, list[int]], share: tiles.Share | None
) -> TrainingTable:
    """The inputs go to disk if they are many, or one share of several, unless `share` is None."""
    file, options, readers, targets, _ = layout
    readers, kinds = readers | {"X": inputs}, list(map(file.kind_of, targets))
    if options.task == SURVIVAL and kinds[1:] == ["category"]:
        raise ValueError(
            f"{EVENT_CODES}, but column {file.names[targets[1]]!r} of {file.label} holds words. "
            "Replace them with 1 and 0."
        )
    labels = readers["y"] = {file.names[at]: Reader(at, "category") for at in targets}
    if options.task in OF_NUMBERS or (options.task == "auto" and set(kinds) == {"number"}):
        readers["y"] = {file.names[at]: Reader(at, "number") for at in targets}
    is_large = share is not None and (share != tiles.WHOLE or tiles.is_large(file, len(inputs)))
    large = tiles.Tiles(file, share) if share and is_large else None
    arrays, is_kept = labelled(file, readers, options, large)
    task, label_texts = task_of(options.task, arrays["y"]), {}
    if task not in (None, *OF_NUMBERS):  # Classes keep their own text, even if they are numbers.
        texts = arrays["y"]
        if readers["y"] is not labels:
            again = large.read({"y": labels}) if large else _read_whole(file, {"y": labels})
            texts = {name: own[is_kept] for name, own in again["y"].items()}
        readers["y"] = labels
        for name, at, kind in zip(labels, targets, kinds, strict=True):
            arrays["y"][name], label_texts[name] = read_labels(
                texts[name], kind, file.format_of(at), options.task, file.is_parquet
            )
    by_position = {reader.position: name for name, reader in inputs.items()}
    names = {name: [by_position[at] for at in own] or None for name, own in listed.items()}
    return TrainingTable(as_rows(arrays), task, names, label_texts, file, readers, is_kept)


def read_like(table: TrainingTable, source: Source, options: DataOptions) -> Rows:
    """Read a validation file, with the column kinds of the training file."""
    first, readers = table.file, {role: dict(own) for role, own in table.readers.items()}
    file = TableFile(source, options, first.names * first.has_header, first.as_record())
    for role, own in readers.items():
        for name, each in own.items():
            known = Counter(list(table.label_texts.get(name, ())))
            if role == "y" and len(own) > 1 and known and set(known) < set(_FLAGS):
                known = Counter(_FLAGS)  # A 0/1 label has both classes, even if it was constant.
            if role == "X" and each.kind in ("category", "code", "text") and not each.levels:
                known = text_counts(table.rows.X.arrays[name])
            is_open = each.is_open or (role == "X" and levels.is_open(known))
            at = file.find(first.names[each.position], "the model")
            own[name] = each._replace(
                position=at, levels=each.levels or tuple(known), is_open=is_open
            )
    return as_rows(labelled(file, readers, options)[0])


def text_counts(cells: Any) -> Counter[str]:
    """The rows of each text in a column that has been read."""
    if not isinstance(cells, Coded):
        return Counter(cell for cell in cells if isinstance(cell, str))
    counts = Counter[str]()
    for cell, n_rows in zip(cells.cells, np.bincount(cells.codes).tolist(), strict=False):
        counts.update({cell: n_rows} if n_rows and isinstance(cell, str) else {})
    return counts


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
        is_open = at in text or at in schema.open_ended
        readers[name] = Reader(position, kind, schema.levels[at], is_open, takes_empty=True)
    return readers


def extra_readers(file: TableFile, options: DataOptions, roles: tuple[str, ...]) -> Readers:
    readers = {}
    for role in roles:
        positions = file.find_all(getattr(options, role), f"--data.{role}")
        if len(positions) > 1 and role != "offset":
            raise ValueError(f"--data.{role} takes one column, not {len(positions)}.")
        readers[role] = {
            file.names[at]: Reader(at, _kind_of_groups(file, at) if role == "groups" else "number")
            for at in positions
        }
    return readers


def _kind_of_groups(file: TableFile, at: int) -> str:
    stored = file.stored_kind(at)
    return stored if stored in ("category", "datetime") else "code"


def as_rows(arrays: Arrays) -> Rows:
    def part(role: str) -> Any:
        own = arrays.get(role, {})
        if len(own) > 1:
            return Frame(own) if role == "y" else np.column_stack(list(own.values()))
        return next(iter(own.values()), None)

    return Rows(Frame(arrays["X"]), *map(part, ("y", "weight", "offset", "groups")))


def new_readers(file: TableFile, features: list[int], listed: dict[str, Any]) -> ByName:
    """Columns of codes join the listed categories, unless that list is given as empty."""
    finds_codes, texts = listed.get("categorical_features") != [], listed.get("text_features", ())
    declared, readers = listed.setdefault("categorical_features", []), {}
    for at in features:
        name, kind, cells = file.names[at], file.kind_of(at), file.cells.get(at, ())
        file.find(name, "the model")  # Raises if the name is used twice.
        is_code = kind == "number" and "".join(cells).isdigit() and any(map(_CODE.match, cells))
        was_categorical = name in file.notes.categoricals and kind in ("number", "flag")
        if (is_code or was_categorical) and finds_codes and at not in [*declared, *texts]:
            declared.append(at)
            if is_code:
                say(f"reading {name!r} as codes, not numbers. See --model.categorical_features [].")
        kind = "duration" if name in file.notes.units else kind
        if at in declared:
            is_plain = not is_code and len(set(map(file.cell_format.look, cells))) < 2
            kind = "code" if is_plain and kind in ("number", "flag") else "category"
        readers[name] = Reader(
            at, "text" if at in texts else kind, (), at in texts, takes_empty=True
        )
    return readers


def labelled(
    file: TableFile, readers: Readers, options: DataOptions, large: tiles.Tiles | None = None
) -> tuple[Arrays, np.ndarray]:
    """The rows with a weight and a target, and a mask of them. Of several targets, one will do."""
    if large is None:
        arrays, n_rows, first_row = _read_whole(file, readers), file.n_rows, 0
    else:
        columns.selections(file, readers)  # Every column has a say in the spellings.
        arrays = large.read({role: own for role, own in readers.items() if role != "X"})
        n_rows, first_row = large.n_rows, large.first_row
    counts = np.ones(n_rows, bool)
    counts &= next(iter(arrays["weight"].values()), 1) != 0
    for role in ("weight", "offset", "groups", "y"):
        by_name = {f"Column {name!r}": _gaps(own) for name, own in arrays.get(role, {}).items()}
        if role == "y" and len(by_name) > 1 and options.task != SURVIVAL:
            by_name = {f"One of {show(list(arrays[role]))}": np.all(list(by_name.values()), 0)}
        for name, is_missing in by_name.items():
            gaps = is_missing & counts
            if gaps.any() and not (role == "y" and options.drop_unlabelled):
                hint = " See --data.drop_unlabelled and --data.not_missing." * (role == "y")
                raise ValueError(
                    f"{name} needs a value, but has none in {gaps.sum()} row(s) of "
                    f"{file.label}, first in data row {first_row + gaps.argmax() + 1}.{hint}"
                )
            counts &= ~gaps
    if not counts.any() and n_rows == file.n_rows:
        raise ValueError(f"No row of {file.label} has both a target and a weight above 0.")
    rows = slice(None) if counts.all() else counts
    arrays = {role: {name: a[rows] for name, a in own.items()} for role, own in arrays.items()}
    return arrays | (large.store({"X": readers["X"]}, counts) if large else {}), counts


def _read_whole(file: TableFile, readers: Readers) -> Arrays:
    (arrays,) = columns.read_chunks(file, readers)
    return arrays


def _gaps(cells: Any) -> np.ndarray:
    if isinstance(cells, Coded):
        return _gaps(cells.cells)[cells.codes]
    return np.equal(cells, np.array(None)) if cells.dtype == object else np.isnan(cells)
