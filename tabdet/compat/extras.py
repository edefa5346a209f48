"""The objects that a pytorch-tabnet script builds or subclasses, and hands to `fit`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


class Metric:
    """The base of your own metric for `eval_metric`, as in pytorch-tabnet.

    In a subclass, set `_name` and `_maximize`, and define `__call__(y_true, y_score)` to score
    NumPy arrays.
    """

    _name: str
    _maximize: bool

    def __call__(self, y_true: Any, y_score: Any) -> float:
        raise NotImplementedError("A Metric must define __call__(y_true, y_score).")


class Callback:
    """The base of your own callback for `fit`, as in pytorch-tabnet.

    Override any of `on_train_begin(logs)`, `on_train_end(logs)`, `on_epoch_begin(epoch, logs)`,
    `on_epoch_end(epoch, logs)`, `on_batch_begin(batch, logs)` and `on_batch_end(batch, logs)`. Only
    `on_epoch_end` gets scores in `logs`. Setting `self.trainer._stop_training = True` ends the fit.
    """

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
    """pytorch-tabnet's augmentation for a classifier, which mixes pairs of training rows.

    Parameters
    ----------
    device_name : str, default=None
        Ignored.
    p : float in [0, 1], default=0.8
        The share of rows that are mixed. It becomes tabdet's setting `mixing`.
    alpha, beta : float, default=None
        Ignored, with a warning.
    seed : int, default=None
        Ignored. The model's own seed decides.
    """

    device_name: str | None = None
    p: float = 0.8
    alpha: float | None = None
    beta: float | None = None
    seed: int | None = None


class RegressionSMOTE(ClassificationSMOTE):
    """pytorch-tabnet's augmentation for a regressor, which mixes pairs of training rows.

    Parameters
    ----------
    device_name : str, default=None
        Ignored.
    p : float in [0, 1], default=0.8
        The share of rows that are mixed. It becomes tabdet's setting `mixing`.
    alpha, beta : float, default=None
        Ignored, with a warning.
    seed : int, default=None
        Ignored. The model's own seed decides.
    """


class History(dict[str, list[float]]):
    @property
    def history(self) -> dict[str, list[float]]:
        return dict(self)
