"""What a fit leaves behind."""

from __future__ import annotations

import platform
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

import tabdet
from tabdet.exact.fingerprint import digest
from tabdet.learning.validation import dates_validated_at_random
from tabdet.objectives.problem import Data
from tabdet.parallel import workers
from tabdet.table.ranges import ranges_of
from tabdet.table.schema import Schema
from tabdet.table.table import Encoding
from tabdet.trees.spread import Uncertainty


@dataclass(frozen=True, eq=False)
class Fitted:
    encoding: Encoding
    module: nn.Module  # on the CPU, in evaluation mode
    settings: dict[str, Any]  # with the seed and every "auto" resolved
    history: dict[str, list[float]]
    n_iter: list[int]  # rounds or epochs that each member kept
    importances: Tensor  # (columns,)
    uncertainty: Uncertainty | None  # of a regressor that held out rows
    scores: dict[str, float]  # of the members' kept states, on their validation rows
    origin: dict[str, Any]  # plain values that say what went into the fit
    warned_of: set[str] = field(default_factory=set)  # what is only to be said once

    @property
    def fingerprint(self) -> str:
        return digest([*self.encoding.describe(), self.module.structure], self.state_dict())

    def state_dict(self) -> dict[str, Tensor]:
        """All that was learnt."""
        modules = nn.ModuleDict({"module": self.module})
        if self.uncertainty is not None:
            modules["uncertainty"] = self.uncertainty
        return modules.state_dict()


def origin_of(data: Data, schema: Schema, **starts: Fitted | None) -> dict[str, Any]:
    """`starts` are the models that the fit began with, by argument."""
    start = starts.get("warm_start")
    earlier = {} if start is None else start.origin
    # Bins and scales stay those of the first fit, while `ranges` grow with each.
    first_ranges = earlier.get("first_ranges", earlier.get("ranges"))
    return {
        "data": data.table.digest(),
        "n_rows": workers.count(len(data.table)),
        "eval_sets": [table.digest() for table in data.eval_sets.values()],
        "has_offset": data.table.offset is not None,
        "ranges": ranges_of(data.table, schema, earlier.get("ranges")),
        **({"first_ranges": first_ranges} if start else {}),
        "random_dates": dates_validated_at_random(data, schema),
        **{name: start and start.fingerprint for name, start in starts.items()},
        "versions": {
            "tabdet": tabdet.__version__,
            "python": platform.python_version(),
            **{each.__name__: str(each.__version__) for each in (torch, numba, np)},
        },
    }
