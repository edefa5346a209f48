"""A path in place of X. It is read only when a fit starts, so that each worker reads its share."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tabdet.files import tables, tiles
from tabdet.files.columns import ByName, Reader
from tabdet.files.options import DataOptions, task_option
from tabdet.files.source import opened, parts_of
from tabdet.files.table_file import TableFile
from tabdet.table.lookup import listed_positions
from tabdet.table.schema import Schema
from tabdet.table.table import Rows

_OPTIONS = {"y": "target", "sample_weight": "weight", "offset": "offset", "groups": "groups"}
# The reader's messages name the command line's options.
_IN_PYTHON = {f"--data.{option}": name for name, option in _OPTIONS.items()} | {"--model.": ""}
_OF_THE_COMMAND = (
    " Those options belong to `tabdet fit`. In Python, correct the file, or pass a data frame."
)


@dataclass(frozen=True, eq=False)
class FileRows:
    options: DataOptions
    own: tiles.Share = tiles.WHOLE
    inputs: ByName | None = None  # if it is settled how they are read
    already_read: Rows | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"already_read": None}

    def share(self, rank: int, n_workers: int) -> FileRows:
        return replace(self, own=(rank, n_workers), already_read=None)

    def shape(self) -> tuple[int, int]:
        """About that of X. For a text file it is guessed from the size."""
        if not parts_of(self.options.path):
            return os.path.getsize(self.options.path) // 160, 20
        with self._layout(self.options, None) as layout:
            return layout.file.n_rows, len(layout.features)

    def excerpt(self) -> Any:
        """What tells different tables apart, wherever they lie."""
        return list(map(os.path.getsize, parts_of(self.options.path) or [self.options.path]))

    def read(
        self, task: str | None, settings: Any, schema: Schema | None
    ) -> tuple[Rows, list[str] | None]:
        """Also gives the names for `categorical_features`, if the file has codes to add to it.

        With a `schema`, the inputs are read as an earlier fit read them.
        """
        if self.already_read is not None:
            return self.already_read, None
        options = replace(self.options, task=task_option(task))
        if task is None and options.target is not None:
            options = replace(options, target=None, ignore=options.target)
        elif task is not None and options.target is None:
            raise ValueError(f"X is the path {options.path!r}, so y must name its target column.")
        with self._layout(options, schema) as layout:
            if self.inputs is not None:
                return tables.read_rows(layout, self.inputs, {}, self.own).rows, None
            file = layout.file
            index = file.notes.index_columns.difference((schema and schema.names) or ())
            features = [at for at in layout.features if file.names[at] not in index]
            listed = _listed(settings, tuple(file.names[at] for at in features), features)
            n_declared = len(listed.get("categorical_features", ()))
            inputs = tables.model_readers(file, schema, features) if schema else {}
            inputs = {name: _as_in_a_frame(file, each) for name, each in inputs.items()}
            known = {each.position for each in inputs.values()}
            others = [at for at in features if at not in known] if settings else []
            inputs |= tables.new_readers(file, others, listed)
            inputs = dict(sorted(inputs.items(), key=lambda item: item[1].position))
            table = tables.read_rows(layout, inputs, listed, self.own)
        names = table.listed["categorical_features"]
        return table.rows, names if names and len(names) > n_declared else None

    @contextmanager
    def _layout(self, options: DataOptions, schema: Schema | None) -> Iterator[tables.Layout]:
        try:
            with opened(options.path) as source:
                yield tables.Layout.of(source, options, schema)
        except ValueError as error:
            message = str(error)
            for option, name in _IN_PYTHON.items():
                message = message.replace(option, name)
            raise ValueError(message + _OF_THE_COMMAND * ("--data." in message)) from None


def is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def unread(rows: Rows) -> Rows:
    """If X is a path, the other parts name its columns, and all become one `FileRows` as X."""
    if isinstance(rows.X, list | tuple) and isinstance(rows.y, str) and all(map(is_path, rows.X)):
        raise ValueError(
            "X is a list of paths. Pass their folder, or a pattern such as 'a/*.parquet'."
        )
    if not is_path(rows.X):
        return rows
    named = {}
    for name, option in _OPTIONS.items():
        given = getattr(rows, name)
        names = list(given) if isinstance(given, list | tuple) else [given]
        if given is not None and not all(isinstance(each, str) for each in names):
            raise ValueError(
                f"X is a path, so {name} must name a column of it, but is a {type(given).__name__}."
            )
        named[option] = None if given is None else names
    return Rows(FileRows(DataOptions(path=os.fspath(rows.X), **named)))


def inputs_for(schema: Schema, path: Any) -> Any:
    """The columns of a file that a fitted model takes."""
    return unread(Rows(path)).X.read(None, None, schema)[0].X


def _as_in_a_frame(file: TableFile, reader: Reader) -> Reader:
    """Unseen values are left to the schema, and Parquet's text stays exactly as it is."""
    is_stored_text = file.stored_kind(reader.position) == "category"
    return reader._replace(levels=() if is_stored_text else reader.levels, is_open=True)


def _listed(settings: Any, names: tuple[str, ...], features: list[int]) -> dict[str, list[int]]:
    """The file's positions of the columns that the settings list."""
    listed = {}
    for setting in ("categorical_features", "text_features"):
        given = getattr(settings, setting, None)
        if given is not None and not (setting == "text_features" and isinstance(given, str)):
            found = listed_positions(given, names, len(names), setting)
            listed[setting] = [features[at] for at in sorted(found)]
    return listed
