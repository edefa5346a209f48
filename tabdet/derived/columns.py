"""Derived columns as a part of a model.

A model's module takes the encoded columns of X, followed by any columns that are read from its
text. It computes the other derived columns itself, and appends them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from tabdet.derived.base import Derivation, TextDerivation
from tabdet.derived.crosses import Cross, Relative
from tabdet.derived.dates import Calendar, Difference
from tabdet.derived.text_components import TextComponents
from tabdet.derived.text_statistics import TextStatistics
from tabdet.derived.tokens import tokenize
from tabdet.resizable import ResizableModule
from tabdet.table.matrix import Matrix, Values, beside
from tabdet.table.schema import Texts

_KINDS: dict[str, type[Derivation]] = {
    kind.kind: kind
    for kind in (Calendar, Difference, Cross, Relative, TextComponents, TextStatistics)
}


class Derived(ResizableModule):
    """A list of derivations, those of text first. An empty one has no state and changes nothing."""

    n_columns: Tensor | None  # of X
    _optional = ("n_columns",)

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("n_columns", None)

    @classmethod
    def of(cls, n_columns: int, steps: Sequence[Derivation]) -> Derived:
        derived = cls()
        derived.assign(n_columns, steps)
        return derived

    def assign(self, n_columns: int, steps: Sequence[Derivation]) -> None:
        self._modules.clear()
        self.n_columns = torch.tensor(n_columns) if steps else None
        for at, step in enumerate(steps):
            self.add_module(f"{at}_{step.kind}", step)

    @property
    def steps(self) -> list[Any]:
        return list(self._modules.values())

    @property
    def of_text(self) -> list[TextDerivation]:
        return [step for step in self.steps if isinstance(step, TextDerivation)]

    def sources(self, n_all: int) -> list[tuple[int, ...]]:
        """For each of all `n_all` columns, the columns of X that it is made from."""
        sources: list[tuple[int, ...]] = [(at,) for at in range(self.n_columns or n_all)]
        for step in self.steps:
            sources += step.sources(sources)
        return sources

    def columns_by_setting(self) -> dict[str, list[int]]:
        """The columns of X that are read as dates and as text."""
        used: dict[str, set[int]] = {"date_features": set(), "text_features": set()}
        for step in self.steps:
            if step.setting in used:
                used[step.setting].update(step.columns.tolist())
        return {name: sorted(columns) for name, columns in used.items()}

    def with_text(self, values: Values, texts: Callable[[int], Texts]) -> Values:
        """What `forward` takes, from the encoded columns of X."""
        if not (steps := self.of_text):
            return values
        tokens = cache(lambda column: tokenize(texts(column)))
        return beside(values, [torch.cat([s.read(tokens(int(s.columns))) for s in steps], 1)])

    def forward(self, X: Values) -> Values:
        if (n_columns := self.n_columns) is None or not isinstance(X, Tensor | Matrix):
            return X
        of_text = self.of_text
        n_read = sum(step.width for step in of_text)
        if len(X.shape) != 2 or X.shape[1] != int(n_columns) + n_read:
            raise ValueError(
                f"X must be (rows, {int(n_columns) + n_read}), not {tuple(X.shape)}."
                + " This model reads text: call its estimator, or fit with text_features=None."
                * bool(n_read)
            )
        return append(X, self.steps[len(of_text) :])

    def _resize(self, state_dict: Any, prefix: str, *others: Any) -> None:
        own = [key.removeprefix(prefix) for key in state_dict if key.startswith(prefix)]
        names = {key.partition(".")[0] for key in own if "." in key}
        found = sorted((int(at), kind) for at, kind in (name.split("_", 1) for name in names))
        self.assign(0, [_KINDS[kind]() for _, kind in found])
        super()._resize(state_dict, prefix, *others)


def append(X: Values, steps: Sequence[Derivation]) -> Values:
    """X with the columns that these steps compute from it."""
    if isinstance(X, Matrix):
        for step in steps:
            X = X.beside([step(X[:, step.columns].double())])
        return X
    if not steps:
        return X
    parts = [X.double()]
    for step in steps:
        columns = step.columns
        if max(columns.tolist()) >= parts[0].shape[1]:
            parts = [torch.cat(parts, 1)]
        parts.append(step(parts[0][:, columns]))
    return torch.cat(parts, 1)
