"""The DataModule: a table as the user has it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import lightning.pytorch as pl
import numpy as np

from tabdet.files.file_rows import FileRows, unread
from tabdet.parallel.process_group import share_of
from tabdet.table.columns import Columns, as_table, count_rows, take_rows
from tabdet.table.eval_sets import named_eval_sets
from tabdet.table.table import Rows


class TableDataModule(pl.LightningDataModule):
    """A table as a LightningDataModule, for training tabdet's modules.

    It holds the arguments of an estimator's `fit`, and the module encodes them by its own settings.
    A batch is only a step's number within its epoch: the encoded table stays on the device, and the
    module computes the step's rows from its seed.

    Parameters
    ----------
    X : array-like, sparse matrix, DataFrame or path
        The table. If it is a path, the next four arguments name its columns.
    y : array-like, default=None
        The targets. Pretraining needs none.
    sample_weight : array-like of shape (n_rows,), default=None
        Each row's weight in the loss.
    groups : array-like of shape (n_rows,), default=None
        Labels of rows that stay together in validation, or a ranker's queries.
    offset : array-like, default=None
        Added to each row's raw score.
    eval_set : tuple, or list or dict of tuples, default=None
        Rows to validate on, as for an estimator's `fit`.
    sharded : bool, default=False
        For boosting under torchrun: whether each process passes only its own rows.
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
        sharded: bool = False,
    ) -> None:
        super().__init__()
        self.rows, self.sharded = unread(Rows(X, y, sample_weight, offset, groups)), sharded
        self.eval_sets = {name: unread(rows) for name, rows in named_eval_sets(eval_set).items()}

    def train_dataloader(self) -> Iterable[int]:
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        if self.trainer.global_step % module.steps_per_epoch:
            return _Resumed(self.trainer, module.steps_per_epoch)
        return range(module.steps_per_epoch)

    def val_dataloader(self) -> range:
        return range(1)

    def transfer_batch_to_device(self, batch: int, device: Any, dataloader_idx: int) -> int:
        return batch

    def share(self, rank: int, n_workers: int) -> TableDataModule:
        """One worker's consecutive rows of every table."""
        share = copy.copy(self)
        share.rows, share.sharded = _share(self.rows, rank, n_workers), True
        share.eval_sets = {n: _share(rows, rank, n_workers) for n, rows in self.eval_sets.items()}
        return share


def excerpt_of(data: TableDataModule) -> str:
    """The sizes and some rows of the tables, which tell different ones apart."""
    parts: list[Any] = []
    for rows in (data.rows, *data.eval_sets.values()):
        if isinstance(rows.X, FileRows):
            parts.append(rows.X.excerpt())
            continue
        n_rows = count_rows(rows.X)
        chosen = np.linspace(0, n_rows - 1, 50).astype(int)
        for few in (Columns(take_rows(part, chosen), "X") for part in rows if part is not None):
            n_columns = few.shape[1] if len(few.shape) > 1 else 1
            parts += [n_rows, *(few.read(at).values.tolist() for at in range(n_columns))]
    return repr(parts)


class _Resumed:
    """Epochs of which the first is short. It has no length, so Lightning watches for each end."""

    def __init__(self, trainer: pl.Trainer, steps_per_epoch: int) -> None:
        self._trainer, self._length = trainer, steps_per_epoch

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._trainer.global_step % self._length, self._length))


def _share(rows: Rows, rank: int, n_workers: int) -> Rows:
    if isinstance(rows.X, FileRows):
        return Rows(rows.X.share(rank, n_workers))
    n_rows = count_rows(rows.X)
    for name, part in rows._asdict().items():
        if part is not None and (shape := Columns(part, name).shape)[:1] != (n_rows,):
            raise ValueError(f"X has {n_rows} rows, but {name} has shape {shape}.")
    own = share_of(n_rows, rank, n_workers)

    def cut(part: Any) -> Any:
        part = as_table(part)
        if isinstance(part, np.ndarray):  # A slice of an array is a view, which costs no memory.
            return part[own]
        return take_rows(part, np.arange(own.start, own.stop))

    return Rows(*map(cut, rows))
