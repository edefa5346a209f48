"""What every kind of derived column has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from tabdet.derived.tokens import Tokens
from tabdet.resizable import ResizableModule


class Derivation(ResizableModule):
    """Makes `width` columns from `columns`, which are inputs or earlier derived columns.

    Without arguments, the constructor gives one that `load_state_dict` can fill.
    """

    kind: ClassVar[str]  # its name in a state
    setting: ClassVar[str] = "n_crosses"  # the one that asks for it
    uses_targets: ClassVar[bool] = False

    def __init__(self, columns: Any = ()) -> None:
        super().__init__()
        self.columns: Tensor = nn.Buffer(torch.tensor(columns, dtype=torch.int64))

    @property
    def width(self) -> int:
        return 1

    def sources(self, earlier: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """The columns of X that each of its columns is made from, given those of earlier ones."""
        own = {source for column in self.columns.tolist() for source in earlier[column]}
        return [tuple(sorted(own))] * self.width

    def forward(self, X: Tensor) -> Tensor:
        """(rows, width), from float64 X that holds just `columns`."""
        raise NotImplementedError


class TextDerivation(Derivation):
    """Of one column, whose text is not in its encoded values."""

    setting = "text_features"

    def read(self, tokens: Tokens) -> Tensor:
        """(rows, width), on the CPU."""
        raise NotImplementedError
