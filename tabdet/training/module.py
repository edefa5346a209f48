"""What the LightningModules of all families share."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar, Generic

import lightning.pytorch as pl
import torch
from torch import Tensor, nn

from tabdet.exact.compiler import use_kernels
from tabdet.learning import validation, warm_start
from tabdet.learning.early_stopping import Progress, final_scores, mean_scores
from tabdet.learning.fitted import Fitted, origin_of
from tabdet.objectives.problem import Data, Problem
from tabdet.parallel import threads, workers
from tabdet.parallel.process_group import ProcessGroup
from tabdet.settings import AnySettings, one_of, seed_of, seeded, values_of
from tabdet.table.offset_columns import BY_POSITION, OffsetColumns
from tabdet.table.table import Encoding, Rows, Table, learn_encoding
from tabdet.training import closing, reports
from tabdet.training.data import TableDataModule
from tabdet.trees import spread

_CPU = torch.device("cpu")
_STEP, _STOP, _REPORT = range(3)  # Of the workers' wishes, the highest comes first.


class TableModule(pl.LightningModule, ABC, Generic[AnySettings]):
    """Trains all members of a model side by side. Every fit starts afresh.

    Afterwards `fitted.module` is the model and `fitted.fingerprint` its fingerprint.
    """

    title: ClassVar[str]
    _limit_setting: ClassVar[str]  # the one that limits rounds or epochs
    fitted: Fitted
    model: nn.Module
    steps_per_epoch: int
    most_steps: int
    shards_rows: ClassVar[bool] = False  # or else every worker holds the whole table
    _group: ProcessGroup | None = None
    _float32_device: torch.device | None = None  # MPS, which can run only native passes
    _is_within_step = False
    # A warm start may not change the first kind of setting, and keeps the second if it is "auto".
    _fixed_by_first_fit: ClassVar[tuple[str, ...]] = ("n_members",)
    _chosen_by_first_fit: ClassVar[tuple[str, ...]] = ()
    _pretrained: Fitted | None = None
    _problem: Problem
    _members: list[Progress]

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
        """Resolve the other settings, build the model, and set `_problem` and `_members`."""

    @abstractmethod
    def _step(self) -> None:
        """A round or a batch, for every member that is active."""

    @abstractmethod
    def _best_model(self) -> Any:
        """Every member at its best state so far, on the CPU."""

    @abstractmethod
    def _finish(self) -> tuple[list[int], Tensor]:
        """Free the training data. Returns `Fitted.n_iter` and `Fitted.importances`."""

    def _resolve_columns(self, X: Any) -> AnySettings:
        """The settings, with any columns that they name turned into positions."""
        return self.settings

    def setup(self, stage: str) -> None:
        source = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage != "fit" or not isinstance(source, TableDataModule):
            raise ValueError(
                f"Train a {type(self).__name__} with Trainer.fit and a TableDataModule."
            )
        self._set_up(source, self.trainer.strategy.root_device)

    def _set_up(self, source: TableDataModule, device: torch.device = _CPU) -> None:
        """All that comes before the first step, including every check of data and settings."""
        vars(self).pop("fitted", None)
        self.settings, self._was_told_to_stop = seeded(self._settings_to_use()), False
        if self._group is not None:
            self._join(self._group, source)
        table = self._encode(source.rows)
        self.settings = self._resolve_columns(self._encoding.offset_columns.remove(source.rows.X))
        earlier = self._earlier
        self.settings, data = validation.split(
            self.settings,
            self._resolve_folds,
            self._encoding,
            Data(table, self._encoding.read_eval_sets(source.eval_sets), []),
            source.rows,
            None if earlier is None else earlier.origin.get("ranges"),
        )
        validation.check_eval_sets(data, self._encoding)
        self._origin = origin_of(
            data, self._encoding.schema, warm_start=earlier, pretrainer=self._pretrained
        )
        if earlier is not None:
            warm_start.check_rows(self.settings, earlier, data, self._has_new_rows)
        self._history: dict[str, list[float]] = {}
        self._prepare(data, device)

    def _encode(self, rows: Rows) -> Table:
        """Sets `_encoding`. From here on, settings count columns without those of the offset."""
        offsets = OffsetColumns.find(getattr(self.settings, "offset_column", None), rows.X)
        if offsets.positions and rows.offset is not None:
            raise ValueError("Pass either offset or offset_column, not both.")
        self.settings = offsets.narrow_settings(self.settings)
        declared = self.settings.categorical_features
        if self._earlier is not None:
            earlier = self._earlier.encoding
            schema = earlier.schema.inherited_by(offsets.remove(rows.X), declared)
            self._encoding = Encoding(schema, earlier.target, offsets)
            return self._encoding.read(rows, "the model to continue", allow_extra=False)
        inherited = self._pretrained.encoding.schema if self._pretrained else None
        if inherited and set(inherited.names or ()) & set(offsets.names or ()):
            raise ValueError(
                "The pretrainer has the offset_column as an input: pretrain without it."
            )
        self._encoding, table = learn_encoding(rows, self._task, declared, inherited, offsets)
        return table

    @property
    def headline(self) -> dict[str, float]:
        """The latest score for a progress bar."""
        name = self._problem.deciding_score
        return {name: self._history[name][-1]} if self._history else {}

    def on_train_batch_start(self, batch: int, batch_idx: int) -> int | None:
        threads.stop_if_abandoned()
        if self._agree_on(_STEP) == _STEP:
            return None
        self.trainer.should_stop = self._was_told_to_stop = True
        return -1

    def training_step(self, batch: int, batch_idx: int) -> None:
        self._is_within_step = True
        self._step()
        self._is_within_step = False

    def validation_step(self, batch: int, batch_idx: int) -> None:
        """Only reports. What decides anything is computed while training, with exact sums."""
        self._agree_on(_REPORT)
        scores = reports.metrics(self._problem, self._members)
        scores |= {name: values[-1] for name, values in self._history.items()}
        for name, score in scores.items():
            value = torch.tensor(score, dtype=torch.float64)
            self.log(name, value, prog_bar=name in self.headline, batch_size=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.state.status == "running":
            self.model = self._kept_model()
            checkpoint["state_dict"] = self.state_dict()

    def on_train_end(self) -> None:
        if not self._was_told_to_stop:
            self._agree_on(_STOP)
        self._close_last_step()
        problem, n_members = self._problem, self._problem.data.n_members
        if self._task is not None:
            may_change = self._earlier is None and self._stops_early(problem.data)
            closing.fall_back_to_constant(problem, self._members, may_change)
        closing.warn_if_cut_short(problem, self._members, self._history, self._limit_setting)
        self.model = self._kept_model().eval()
        n_iter, importances = self._finish()
        if problem.link == "log":
            center = self._center_of(self.model)
            self._origin = self._origin | {"center": center.tolist()}
            center += closing.shift_to_total(problem, self._members, self.model)
        uncertainty, validating = None, self._members[:n_members]
        if self._task == "regression":
            n_levels, seed = self._encoding.schema.n_levels, seed_of(self.settings)
            uncertainty = spread.learn(problem, validating, self.model, n_levels, seed)
        settings, scores = values_of(self.settings), final_scores(problem, validating)
        if self._encoding.offset_columns.positions:  # Their positions are those of X again.
            settings |= {n: getattr(self._given, n) for n in BY_POSITION if n in settings}
        self.fitted = Fitted(
            self._encoding,
            self.model,
            settings,
            self._history,
            n_iter[-n_members:],
            importances,
            uncertainty,
            scores,
            self._origin,
        )
        del self._problem, self._members

    def _join(self, group: ProcessGroup, source: TableDataModule) -> None:
        """Workers that were started apart may have been told different things."""
        plain = str | int | float | None
        own: dict[str, Any] = {
            name: v if isinstance(v, plain) else "..." for name, v in values_of(self._given).items()
        }
        for name, start in (("warm_start", self._earlier), ("pretrainer", self._pretrained)):
            own[name] = start and start.fingerprint
        tables = {"the training rows": source.rows, **source.eval_sets}
        own["eval_set or columns given"] = str(
            {n: [p is None for p in r] for n, r in tables.items()}
        )
        own["checkpoint_dir"] = getattr(self.trainer, "_checkpoint_dir", None) is not None
        everyone = group.gather((own, self.settings.random_state))
        if differing := [
            name for name in own if any(other[name] != own[name] for other, _ in everyone)
        ]:
            raise ValueError(
                f"All workers need the same arguments, but they differ in {differing[0]}."
            )
        self.settings = replace(self.settings, random_state=everyone[0][1])  # Each drew its own.

    def _close_last_step(self) -> None:
        """Record what was learnt since the last record, if the trainer stopped in between."""

    def _agree_on(self, wish: int) -> int:
        """What all workers do next. Only some have callbacks, which may want a report or a stop."""
        while self._group is not None:
            with workers.joined(self._group):
                agreed = int(workers.largest(torch.tensor([wish])))
            if agreed != _REPORT or wish == _REPORT:
                return agreed
            if self.shards_rows:
                reports.metrics(self._problem, self._members)
        return wish

    def _state(self) -> dict[str, Any]:
        """What the steps so far have changed, as tensors and plain values."""
        return {"history": self._history, "members": [each.state() for each in self._members]}

    def _restore(self, state: dict[str, Any]) -> None:
        self._history = state["history"]
        for member, own in zip(self._members, state["members"], strict=True):
            member.restore(own)

    def _settings_to_use(self) -> AnySettings:
        if self._earlier is None:
            return self._given
        fixed, chosen = self._fixed_by_first_fit, self._chosen_by_first_fit
        return warm_start.continued(self._given, self._earlier.settings, fixed, chosen)

    @property
    def _has_new_rows(self) -> bool:
        return self._earlier is not None and self._earlier.origin["data"] != self._origin["data"]

    def _stops_early(self, data: Data) -> bool:
        return data.decider is not None and self.settings.patience is not None

    def _earlier_module(self, data: Data) -> Any:
        """As its training left it, with a member for each fold."""
        if self._earlier is None:
            return None
        module: Any = copy.deepcopy(self._earlier.module)
        if "center" in self._earlier.origin:
            center = self._center_of(module)
            center.copy_(center.new_tensor(self._earlier.origin["center"]))
        return module._of_members([*range(data.n_members)] * 2) if data.refits else module

    def _kept_model(self) -> Any:
        """`_best_model`, without members that only validate."""
        model, data = self._best_model(), self._problem.data
        return model._of_members(range(data.n_members, len(data.folds))) if data.refits else model

    def _center_of(self, model: Any) -> Tensor:
        """The model's own buffer that is added to its raw scores."""
        return model.center

    @property
    def _active(self) -> list[int]:
        return [index for index, member in enumerate(self._members) if member.is_active]

    def _close_iteration(self) -> None:
        """After the active members have recorded a round or epoch."""
        for name, score in mean_scores(self._members).items():
            self._history.setdefault(name, []).append(score)
        if not self._active:
            self.trainer.should_stop = True


def check_task(task: str, tasks: Collection[str]) -> None:
    if task not in tasks:
        raise ValueError(f"task must be {one_of(*tasks).wording}, not {task!r}.")
