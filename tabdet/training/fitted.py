"""What a fit leaves behind."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from tabdet.table.table import Encoding


@dataclass(frozen=True, eq=False)
class Fitted:
    encoding: Encoding
    module: nn.Module  # on the CPU, in evaluation mode
    settings: dict[str, Any]  # with the seed and every "auto" resolved
    history: dict[str, list[float]]
    n_iter: list[int]  # rounds or epochs that each member kept
    importances: Tensor  # (columns,)

    @property
    def fingerprint(self) -> str:
        return self.encoding.fingerprint(self.module)
