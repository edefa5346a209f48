"""What the rest of tabdet knows of a model family."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from torch import nn

from tabdet.learning.learner import Stages


@dataclass(frozen=True, eq=False)
class Family:
    name: str  # as in `--model`
    title: str  # for progress bars and the folders of checkpoints
    summary: str
    # By task, or None without a target: the class of the settings, and the estimator as
    # "module:Class". Estimators lie in a higher layer, so they are only named here.
    tasks: Mapping[str | None, tuple[type, str]]
    module: type[nn.Module]  # `module(**model.structure)` can load a model's state
    # From (settings, rows, whether there is no eval_set) to settings with `n_members` and
    # `validation_fraction` resolved.
    resolve_folds: Callable[[Any, int, bool], Any]
    # From a `Setup` to an `EnsembleLearner`, or to `Stages` that return one.
    learner: Callable[[Any], Any]
    fixed: tuple[str, ...] = ("n_members",)  # settings that a warm start may not change
    inherited: tuple[str, ...] = ("loss",)  # settings that a warm start keeps where "auto"
    shards_rows: bool = False  # or else every worker holds the whole table
    bins_rows: bool = False  # or else it needs tables that are sparse or on disk as dense tensors
    takes_cycles: bool = False  # whether calendar parts come as sines and cosines too
    pretraining: Family | None = None  # the family whose models it can fine-tune
    # From the user's `Recipe` to the one that is followed, before any data is read.
    reconcile: Callable[[Any], Any] = lambda recipe: recipe

    def start(self, setup: Any) -> Stages[Any]:
        """Yields the stages before the main learner, and returns that one, yet to be run."""
        built = self.learner(setup if self.bins_rows else setup.with_dense_tables())
        return (yield from built) if isinstance(built, Generator) else built

    def estimator(self, task: str | None) -> Any:
        return resolve_name(self.tasks[task][1])
