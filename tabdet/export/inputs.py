"""A graph's inputs, and the way from them to what a model's module takes."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tabdet.export import categories, text
from tabdet.export.control import refusing
from tabdet.export.graph import Graph
from tabdet.export.tracing import STRING, Traced, blank, node
from tabdet.learning.fitted import Fitted, Inputs
from tabdet.table import levels

MATRIX, OFFSET = "X", "offset"
_MISSING = "<missing>"


class Field(NamedTuple):
    """How one column of X is given."""

    name: str
    input: str
    kind: str
    missing: str | None  # the string that stands for a missing value, if it is given as strings


class Signature:
    """An input for each column; or one matrix, for a model that was fitted on numbers in an array.
    A model that was fitted with `offset=` takes that too."""

    def __init__(self, fitted: Fitted, outputs: Collection[str]) -> None:
        self._fitted, schema = fitted, fitted.encoding.columns
        self.is_matrix = not (schema.names or fitted.derived.of_text) and all(
            map(categories.are_numbers, schema.levels)
        )
        has_column = bool(fitted.encoding.offset_columns.positions)
        self.has_offset = bool(fitted.origin.get("has_offset")) and not has_column
        names = schema.names or [f"x{at}" for at in range(len(schema.kinds))]
        reserved = {"", *outputs, *[OFFSET] * self.has_offset}
        taken, self.fields = {*reserved, *names}, list[Field]()
        for name, kind, own in zip(names, schema.kinds, schema.levels, strict=True):
            given_as = MATRIX if self.is_matrix else name
            if name in reserved:
                taken.add(given_as := _unlike(name, taken))
                _warn(
                    f"ONNX cannot name an input {name!r}, so that column is given as {given_as!r}."
                )
            is_text = kind == "category" and not self.is_matrix
            self.fields.append(
                Field(name, given_as, kind, _missing(name, own) if is_text else None)
            )

    def samples(self) -> dict[str, Tensor]:
        """Of the inputs, by name."""
        if self.is_matrix:
            found = {MATRIX: blank(torch.float64, 0, len(self.fields))}
        else:
            dtypes = (torch.float64 if own.missing is None else STRING for own in self.fields)
            found = {
                own.input: blank(each, 0) for own, each in zip(self.fields, dtypes, strict=True)
            }
        if self.has_offset:
            n_scores = self._fitted.target.n_scores
            found[OFFSET] = blank(torch.float64, 0, *[n_scores] * (n_scores > 1))
        return found

    def trace(self, graph: Graph) -> Inputs:
        """As `Fitted.inputs`."""
        given = {name: Traced.of(graph, name, own) for name, own in self.samples().items()}
        values, n_columns = self._encoded(given), len(self.fields)
        if self.has_offset:  # Joined, so that a wrong length is an error and is not broadcast.
            values = torch.cat([values, given[OFFSET][:, None].flatten(1)], 1)
        values = refusing(values, values.abs() == torch.inf, "Only finite values can be used")
        offsets = self._fitted.encoding.offset_columns.positions
        offsets = offsets or tuple(range(n_columns, values.shape[1]))
        inputs, offset = [at for at in range(n_columns) if at not in offsets], None
        if offsets:
            values, offset = values[:, torch.tensor(inputs)], values[:, torch.tensor(offsets)]
            offset = refusing(offset, offset != offset, "The offset must not be missing")
        steps, read = self._fitted.derived.of_text, dict[Any, Tensor]()
        for column in sorted({int(step.columns) for step in steps}):
            own, field = [s for s in steps if int(s.columns) == column], self.fields[inputs[column]]
            read |= zip(own, text.read(_as_text(given[field.input], field), own), strict=True)
        return Inputs(torch.cat([values, *(read[step] for step in steps)], 1), offset)

    def _encoded(self, given: dict[str, Traced]) -> Tensor:
        schema = self._fitted.encoding.columns
        if self.is_matrix and not any(schema.is_category):
            return given[MATRIX]
        columns = (
            given[MATRIX].unbind(1) if self.is_matrix else [given[f.input] for f in self.fields]
        )
        encode = categories.of_numbers if self.is_matrix else categories.of_strings
        each = zip(columns, schema.is_category, schema.levels, strict=True)
        return torch.stack(
            [encode(x, own) if is_category else x for x, is_category, own in each], 1
        )


def _missing(name: str, own: tuple[str, ...]) -> str:
    """The empty string, unless the model has learnt that as a level."""
    places = levels.places_of(own)
    missing = ""
    while not np.isnan(levels.find([missing], places)[0]):
        missing += _MISSING
    if missing:
        _warn(f"In column {name!r}, '' is a category. Give a missing value there as {missing!r}.")
    return missing


def _as_text(texts: Tensor, field: Field) -> Tensor:
    if not field.missing:
        return texts
    is_missing = node("Equal", texts, field.missing, like=blank(torch.bool, 0))
    return node("Where", is_missing, "", texts, like=texts)


def _unlike(name: str, taken: Collection[str]) -> str:
    return _unlike(name + "_", taken) if name in taken else name


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
