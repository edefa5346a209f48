"""What a fit leaves behind."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from tabdet.exact.fingerprint import digest
from tabdet.table.table import Encoding
from tabdet.uncertainty.spread import Uncertainty


@dataclass(frozen=True, eq=False)
class Fitted:
    encoding: Encoding
    module: nn.Module  # on the CPU, in evaluation mode
    settings: dict[str, Any]  # with the seed and every "auto" resolved
    history: dict[str, list[float]]
    n_iter: list[int]  # rounds or epochs that each member kept
    importances: Tensor  # (columns,)
    uncertainty: Uncertainty | None  # of a regressor that held out rows
    rows_digest: int  # tells a warm start whether it has the same training rows

    @property
    def fingerprint(self) -> str:
        return digest([*self.encoding.describe(), self.module.structure], self.state_dict())

    def state_dict(self) -> dict[str, Tensor]:
        """All that was learnt."""
        modules = nn.ModuleDict({"module": self.module})
        if self.uncertainty is not None:
            modules["uncertainty"] = self.uncertainty
        return modules.state_dict()
