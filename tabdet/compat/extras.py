"""The objects that a pytorch-tabnet script builds or subclasses, and hands to `fit`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


class Metric:
    """Subclass it, set `_name` and `_maximize`, and score NumPy arrays in `__call__`."""

    _name: str
    _maximize: bool

    def __call__(self, y_true: Any, y_score: Any) -> float:
        raise NotImplementedError("A Metric must define __call__(y_true, y_score).")


class Callback:
    """Subclass it. Setting `self.trainer._stop_training = True` ends the fit."""

    def set_trainer(self, model: Any) -> None:
        self.trainer = model

    def on_train_begin(self, logs: Any = None) -> None: ...

    def on_train_end(self, logs: Any = None) -> None: ...

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None: ...

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None: ...

    def on_batch_begin(self, batch: int, logs: Any = None) -> None: ...

    def on_batch_end(self, batch: int, logs: Any = None) -> None: ...


@dataclass
class ClassificationSMOTE:
    """Becomes tabdet's setting `mixing=p`."""

    device_name: str | None = None
    p: float = 0.8
    alpha: float | None = None
    beta: float | None = None
    seed: int | None = None


class RegressionSMOTE(ClassificationSMOTE):
    """Becomes tabdet's setting `mixing=p`."""


class History(dict[str, list[float]]):
    @property
    def history(self) -> dict[str, list[float]]:
        return dict(self)
