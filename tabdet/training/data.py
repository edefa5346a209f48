"""The DataModule: a table as the user has it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import lightning.pytorch as pl

from tabdet.table.table import Rows

_EVAL_SET_FORMS = (
    "eval_set must be (X, y), (X, y, weight[, offset[, groups]]), or a dict or list of these"
)


class TableDataModule(pl.LightningDataModule):
    """Holds the arguments of an estimator's `fit`. The module encodes them by its own settings.

    A batch is only a step's number within its epoch: the encoded table stays on the device, and
    the module works out the step's rows from its seed.
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        groups: Any = None,
        offset: Any = None,
        eval_set: Any = None,
    ) -> None:
        super().__init__()
        self.rows = Rows(X, y, sample_weight, offset, groups)
        self.eval_sets = _by_name(eval_set)

    def train_dataloader(self) -> range:
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        return range(module.steps_per_epoch)

    def val_dataloader(self) -> range:
        return range(1)

    def transfer_batch_to_device(self, batch: int, device: Any, dataloader_idx: int) -> int:
        return batch


def _by_name(eval_set: Any) -> dict[str, Rows]:
    if eval_set is None:
        return {}
    if isinstance(eval_set, Mapping):
        named = dict(eval_set)
    elif isinstance(eval_set, list | tuple) and all(map(_is_one_set, eval_set)):
        named = {f"valid{i or ''}": each for i, each in enumerate(eval_set)}
    else:
        named = {"valid": eval_set}
    for each in named.values():
        if not isinstance(each, tuple | list) or not 1 <= len(each) <= len(Rows._fields):
            raise ValueError(f"{_EVAL_SET_FORMS}, but holds a {type(each).__name__}.")
    return {str(name): Rows(*each) for name, each in named.items()}


def _is_one_set(item: Any) -> bool:
    """A sequence that starts with a table, unlike an X given as a list of rows."""
    return isinstance(item, tuple) or (
        isinstance(item, list) and bool(item) and len(getattr(item[0], "shape", ())) == 2
    )
