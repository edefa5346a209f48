"""What the LightningModules of all families share."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic

import lightning.pytorch as pl
import torch
from torch import Tensor, nn

from tabdet.exact import workers
from tabdet.exact.compiler import use_kernels
from tabdet.settings import AnySettings, seed_of, seeded, values_of, with_auto
from tabdet.table import folds
from tabdet.table.schema import Schema
from tabdet.table.table import Rows, Table, learn_encoding
from tabdet.training import reports
from tabdet.training.data import TableDataModule
from tabdet.training.fitted import Fitted
from tabdet.training.monitor import Progress, mean_losses
from tabdet.training.problem import Data, Problem


class TableModule(pl.LightningModule, ABC, Generic[AnySettings]):
    """Trains all members of a model side by side. Every fit starts afresh.

    Afterwards `fitted.module` is the model and `fitted.fingerprint` its fingerprint.
    """

    title: ClassVar[str]
    fitted: Fitted
    model: nn.Module
    steps_per_epoch: int
    most_steps: int

    def __init__(self, settings: AnySettings, task: str | None, warm_start: Fitted | None) -> None:
        super().__init__()
        self.automatic_optimization = False
        self._given, self._task, self._earlier = settings, task, warm_start

    def runs_on_kernels(self, device: torch.device) -> bool:
        return use_kernels(device)

    @abstractmethod
    def _resolve_folds(self, n_rows: int, splits_rows: bool) -> AnySettings: ...

    @abstractmethod
    def _prepare(self, data: Data, device: torch.device) -> None:
        """Resolve the other settings, build the model, and call `_watch`."""

    @abstractmethod
    def _best_model(self) -> nn.Module:
        """Every member at its best state so far, on the CPU."""

    @abstractmethod
    def _finish(self) -> tuple[list[int], Tensor]:
        """Free the training data. Returns `Fitted.n_iter` and `Fitted.importances`."""

    def _inherited_schema(self) -> Schema | None:
        return None

    def setup(self, stage: str) -> None:
        source = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage != "fit" or not isinstance(source, TableDataModule):
            raise ValueError(
                f"Train a {type(self).__name__} with Trainer.fit and a TableDataModule."
            )
        self.settings = seeded(self._with_earlier_settings())
        if self._earlier is None:
            self._encoding, table = learn_encoding(
                source.rows,
                self._task,
                self.settings.categorical_features,
                self._inherited_schema(),
            )
        else:
            self._encoding = self._earlier.encoding
            table = self._encoding.read(source.rows, "the model to continue", allow_extra=False)
        eval_sets = {
            name: self._read_eval_set(name, rows) for name, rows in source.eval_sets.items()
        }
        data = Data(table, eval_sets, self._split(table, source.rows, bool(eval_sets)))
        self._history: dict[str, list[float]] = {}
        self._prepare(data, self.trainer.strategy.root_device)

    def validation_step(self, batch: int, batch_idx: int) -> None:
        """Only reports. What decides anything is computed while training, with exact sums."""
        scores = {name: values[-1] for name, values in self._history.items()}
        shown = f"{self._decider or 'train'}_loss"
        if self.trainer.loggers or self.trainer.callbacks:  # type: ignore[attr-defined]
            scores |= reports.metrics(self._encoding.target, self._problem, self._members)
        for name, score in scores.items():
            value = torch.tensor(score, dtype=torch.float64)
            self.log(name, value, prog_bar=name == shown, batch_size=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.state.status == "running":
            self.model = self._best_model()
            checkpoint["state_dict"] = self.state_dict()

    def on_train_end(self) -> None:
        self.model = self._best_model().eval()
        n_iter, importances = self._finish()
        self.fitted = Fitted(
            self._encoding, self.model, values_of(self.settings), self._history, n_iter, importances
        )
        del self._problem, self._members

    def _with_earlier_settings(self) -> AnySettings:
        """A warm start keeps its members, and so that they keep their folds, a drawn seed."""
        settings = self._given
        if self._earlier is None:
            return settings
        earlier = self._earlier.settings
        if settings.n_members not in ("auto", earlier["n_members"]):
            raise ValueError(
                f"n_members is {settings.n_members!r}, but warm_start continues a model with "
                f"{earlier['n_members']}."
            )
        seed = earlier["random_state"] if settings.random_state is None else settings.random_state
        return replace(settings, n_members=earlier["n_members"], random_state=seed)

    def _read_eval_set(self, name: str, rows: Rows) -> Table:
        try:
            return self._encoding.read(rows, "the model")
        except ValueError as error:
            raise ValueError(f"In eval_set {name!r}: {error}") from error

    def _split(self, table: Table, rows: Rows, has_eval_set: bool) -> list[folds.Fold]:
        settings = self.settings
        if settings.inner_cv is not None and settings.validation_fraction is None:
            raise ValueError("inner_cv holds out rows, but validation_fraction=None forbids that.")
        splits_rows = not has_eval_set and settings.validation_fraction is not None
        if splits_rows and settings.inner_cv is not None:
            n_members = None if settings.n_members == "auto" else int(settings.n_members)
            chosen = folds.by_splitter(settings.inner_cv, table, rows, n_members)
            self.settings = with_auto(settings, n_members=len(chosen), validation_fraction=None)
            return chosen
        settings = self._resolve_folds(workers.count(len(table)), splits_rows)
        n_members = int(settings.n_members)
        if splits_rows:
            share, stratify = (
                float(settings.validation_fraction or 0),
                self._task == "classification",
            )
            chosen = folds.by_keys(table, seed_of(settings), n_members, share, stratify)
        else:
            chosen = folds.whole(table, n_members)
        unsplit = chosen[0].valid is None
        self.settings = replace(settings, validation_fraction=None) if unsplit else settings
        return chosen

    def _stops_early(self, data: Data) -> bool:
        return data.decider is not None and self.settings.patience is not None

    def _earlier_module(self) -> Any:
        return None if self._earlier is None else copy.deepcopy(self._earlier.module)

    def _watch(
        self, data: Data, problem: Problem, limits: Sequence[int], device: torch.device
    ) -> None:
        """`limits` are the most rounds or epochs that each member may add."""
        self._problem, self._decider = problem, data.decider
        patience = None if self.settings.patience is None else int(self.settings.patience)
        watched = data.watched(problem.y.to(device), seed_of(self.settings))
        self._members = [
            Progress(rows, data.decider, patience, limit)
            for rows, limit in zip(watched, limits, strict=True)
        ]

    @property
    def _active(self) -> list[int]:
        return [index for index, member in enumerate(self._members) if member.is_active]

    def _close_iteration(self) -> None:
        """After the active members have recorded a round or epoch."""
        for name, loss in mean_losses(self._members).items():
            self._history.setdefault(f"{name}_loss", []).append(loss * self._problem.loss_unit)
        if not self._active:
            self.trainer.should_stop = True
