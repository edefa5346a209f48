"""What a fit leaves behind, and the whole way from raw rows to its predictions."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabdet.derived.columns import Derived
from tabdet.exact.devices import check_device
from tabdet.exact.fingerprint import digest
from tabdet.files.file_rows import inputs_for, is_path
from tabdet.learning.baseline import Baseline
from tabdet.learning.column_settings import name_in_x
from tabdet.learning.prediction_sets import PredictionSets
from tabdet.learning.uncertainty import Uncertainty
from tabdet.objectives import gaps, links, losses, metrics
from tabdet.objectives.truth import Truth
from tabdet.parallel import threads
from tabdet.table.columns import as_table, count_rows
from tabdet.table.encoding import Encoding
from tabdet.table.matrix import Matrix, Values, as_values, dense
from tabdet.table.ranges import n_beyond
from tabdet.table.rows import read_offset
from tabdet.table.table import Rows, Table
from tabdet.table.target import RANKING, SURVIVAL, Target

_WELL_BEYOND = 0.03  # of the span of the training dates
_WITHOUT_SPREAD = (
    "This model was fitted with spread=False, so it has no intervals, quantiles or distribution, "
    "and none can be calibrated."
)
_FROM_FIRST_RELEASE = (
    "A model from tabdet 0.1 has no prediction sets yet. Call calibrate(X, y) with fresh rows."
)


class Inputs(NamedTuple):
    values: Values  # (rows, columns), encoded
    offset: Tensor | None  # (rows, raw scores)


class Runtime(NamedTuple):
    """Where predictions are computed. It never changes them."""

    gpu: torch.device | None = None
    n_threads: int | None = None


@dataclass(frozen=True, eq=False)
class Fitted:
    """Rows become `inputs`, the module gives their raw scores, and the link makes `predictions`.

    `owner` is how messages name the model.
    """

    encoding: Encoding
    module: nn.Module  # on the CPU, in evaluation mode
    settings: dict[str, Any]  # with the seed and every "auto" resolved
    history: dict[str, list[float]]
    n_iter: list[int]  # rounds or epochs that each member kept
    importances: Tensor  # (columns,)
    uncertainty: Uncertainty | None  # of a regressor that held out rows
    scores: dict[str, float]  # of the members' kept states, on their validation rows
    origin: dict[str, Any]  # plain values that say what went into the fit
    sets: PredictionSets | None = None  # of a classifier that held out rows
    baseline: Baseline | None = None  # of a survival model
    warned_of: set[str] = field(default_factory=set)  # what is only to be said once

    @property
    def fingerprint(self) -> str:
        return digest([*self.encoding.describe(), self.module.structure], self.state_dict())

    def state_dict(self) -> dict[str, Tensor]:
        """All that was learnt."""
        parts = {"module": self.module, "uncertainty": self.uncertainty, "sets": self.sets}
        parts["baseline"] = self.baseline
        return nn.ModuleDict(
            {n: each for n, each in parts.items() if each is not None}
        ).state_dict()

    @property
    def target(self) -> Target:
        assert self.encoding.target is not None
        return self.encoding.target

    @property
    def derived(self) -> Derived:
        derived = self.module.derived
        assert isinstance(derived, Derived)
        return derived

    @property
    def link(self) -> str:
        return getattr(self.module, "link", "identity")

    @property
    def spread(self) -> Uncertainty:
        """`uncertainty`, or an error that says why there is none."""
        self.check_spread_is_wanted()
        if self.uncertainty is None:
            raise ValueError(self._no_rows_held_out())
        return self.uncertainty

    def check_spread_is_wanted(self) -> None:
        if not self.settings.get("spread", True):
            raise ValueError(_WITHOUT_SPREAD)

    @property
    def prediction_sets(self) -> PredictionSets:
        """`sets`, or an error that says why there are none."""
        if self.sets is None:
            is_old = self.origin["versions"]["tabdet"].startswith("0.1.")
            raise ValueError(_FROM_FIRST_RELEASE if is_old else self._no_rows_held_out())
        return self.sets

    def table_of(self, X: Any) -> Any:
        """X itself, unless it is a path."""
        return inputs_for(self.encoding.columns, X) if is_path(X) else X

    def encode(self, X: Any, owner: str) -> Tensor:
        """What the module takes: the encoded columns, and then those that are read from text."""
        return dense(self._values(self.table_of(X), owner))

    def _no_rows_held_out(self) -> str:
        target = self.target
        n_targets = target.n_outputs if target.is_regression else len(target.each_task)
        which = " of at least one of its targets" * (n_targets > 1)
        return (
            f"This model held out no rows{which}, so it cannot know how far off it is. Call "
            "calibrate(X, y) with fresh rows, or fit with an eval_set or a validation_fraction and "
            "at least 30 rows."
        )

    def _values(self, X: Any, owner: str) -> Values:
        X, schema = self.encoding.offset_columns.remove(as_table(X)), self.encoding.schema
        expect_new = {*schema.open_ended, *(int(each.columns) for each in self.derived.of_text)}
        values = as_values(schema.encode(X, owner=owner, expect_new=expect_new))
        return self.derived.with_text(values, partial(schema.texts, X))

    def inputs(self, X: Any, offset: Any, owner: str) -> Inputs:
        X = self.table_of(X)
        values, offset = self._values(X, owner), self._offset_of(X, offset)
        shift = None if offset is None else torch.tensor(read_offset(offset, len(values)))
        return Inputs(values, shift)

    def read(self, rows: Rows, owner: str) -> Table:
        """Inputs with their targets and weights."""
        X = self.table_of(rows.X)
        rows = rows._replace(X=X, offset=self._offset_of(X, rows.offset))
        table = self.encoding.read(rows, owner)
        return replace(table, values=self.derived.with_text(table.values, table.texts))

    def apply(self, function: Callable[[Any, Any], Tensor], values: Values, on: Runtime) -> Tensor:
        """`function(module, values)`, with its result on the CPU."""
        module = self.module
        if on.gpu is not None:
            check_device(on.gpu)
            module, values = copy.deepcopy(module).to(on.gpu), dense(values).to(on.gpu)
        elif isinstance(values, Matrix) and not getattr(module, "_takes_sparse", False):
            values = values.dense()
        with torch.no_grad(), threads.limited_to(on.n_threads):
            return function(module, values).cpu()

    def predictions(self, rows: Inputs | Table, on: Runtime) -> Tensor:
        """(rows, targets or classes)."""
        return self.from_raw(self.apply(nn.Module.__call__, rows.values, on), rows.offset, on)

    def raw_scores(self, rows: Inputs, on: Runtime) -> Tensor:
        """(rows, raw scores), with any offset."""
        return _with_offset(self.apply(nn.Module.__call__, rows.values, on), rows.offset)

    def from_raw(self, raw: Tensor, offset: Tensor | None, on: Runtime) -> Tensor:
        raw = _with_offset(raw, offset)
        with threads.limited_to(on.n_threads):
            return links.predictions(raw.T, self.target, self.link).T.contiguous()

    def moments(self, rows: Inputs | Table, on: Runtime) -> tuple[Tensor, Tensor]:
        """A regressor's predictions and standard deviations, both (rows, targets)."""
        self._warn_of_forecasts(rows.values)
        predictions = self.predictions(rows, on)
        with threads.limited_to(on.n_threads):
            spreads = self.spread(self.derived(rows.values), predictions)
        return predictions, spreads * self.spread.calibration.root_mean_square

    def quantiles(
        self, rows: Inputs | Table, levels: Tensor, on: Runtime, predictions: Tensor | None = None
    ) -> Tensor:
        """(rows, targets, n), for `levels` of shape (n,) or (targets, rows, n).

        Given the rows' `predictions`, it does not run the module again.
        """
        self._warn_of_forecasts(rows.values)
        predictions = self.predictions(rows, on) if predictions is None else predictions
        levels = levels.repeat(predictions.shape[1], 1, 1) if levels.ndim == 1 else levels
        with threads.limited_to(on.n_threads):
            return self.spread.quantiles(self.derived(rows.values), predictions, levels, self.link)

    def usual_scores(self, table: Table, predictions: Tensor) -> dict[str, float]:
        """The loss's own metrics. AUC is left out if the rows have one class."""
        is_varied = bool(torch.gt(*gaps.ends(table.target)).all())
        names, truth = losses.entry(self.settings.get("loss"), self.target).metrics, Truth.of(table)
        usual = metrics.usual(self.target, names, SimpleNamespace(**self.settings))
        if self.target.task in (RANKING, SURVIVAL) and not table.target[:, -1].any():
            lacking = "relevant row" if self.target.task == RANKING else "event"
            warnings.warn(f"These rows hold no {lacking}, so their score is NaN.", stacklevel=4)
            return {each.name: np.nan for each in usual}
        return {m.name: m.on(truth)(predictions.T) for m in usual if m.name != "auc" or is_varied}

    def set_thresholds(self, coverage: float) -> Tensor:
        """(classes,): a class is in a row's set if its probability is at least this."""
        n_classes = [task.n_outputs for task in self.target.each_task]
        return self.prediction_sets.class_thresholds(coverage, n_classes)

    def _offset_of(self, X: Any, offset: Any) -> Any:
        """One that is given stands in for the `offset_column`. A number serves all rows."""
        if isinstance(offset, Real):
            return np.full((count_rows(X), self.target.n_scores), float(offset))
        if offset is None and self.encoding.offset_columns.positions:
            return self.encoding.offset_columns.read(X)
        if offset is None and self.origin.get("has_offset"):
            warnings.warn(
                "This model was fitted with an offset, but is predicting without one. Pass "
                "offset=, or offset=0 if that is meant. scikit-learn's searches score without it: "
                "for those, keep the offset in X and set offset_column.",
                stacklevel=5,
            )
        return offset

    def _warn_of_forecasts(self, values: Values) -> None:
        if self.spread.is_conformal or "forecasts" in self.warned_of:
            return
        # With few training rows, even a date from the same period may lie beyond them all.
        margin = max(_WELL_BEYOND, 10 / self.origin["n_rows"])
        for column in self.origin.get("random_dates", ()):
            span = self.origin["ranges"][column]
            if span and 10 * n_beyond(values[:, column].numpy(), span, margin) > len(values):
                self.warned_of.add("forecasts")
                warnings.warn(
                    f"The dates in column {name_in_x(self.encoding, column)!r} are well beyond "
                    "the training range, but this model was validated on rows drawn at random. Its "
                    "intervals may be too narrow for a forecast: fit it with time_column.",
                    stacklevel=5,
                )
                return


def _with_offset(raw: Tensor, offset: Tensor | None) -> Tensor:
    if offset is None:
        return raw
    links.check_offset(offset, raw.shape[1])
    return raw + offset
