"""A whole fit as one learner: derived columns, a family's stages and training, uncertainty."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import partial

from sklearn.exceptions import ConvergenceWarning

from tabdet.learning import baseline, class_calibration
from tabdet.learning.ensemble_learner import EnsembleLearner
from tabdet.learning.finalize import Warn, finalize
from tabdet.learning.fitted import Fitted
from tabdet.learning.learner import Chain, Stages
from tabdet.learning.prepare import Setup
from tabdet.table.target import SURVIVAL
from tabdet.trees import spread
from tabdet.trees.derivation_trials import with_derived_columns


class Fit(Chain[Fitted]):
    """`Fit(prepare(...)).result()` trains a model without Lightning."""

    def __init__(self, setup: Setup, *, is_resumable: bool = False) -> None:
        super().__init__(self._all_stages(), is_resumable=is_resumable)
        self.setup = self.derived = setup  # the second with derived columns, once there is `main`
        self.main: EnsembleLearner | None = None  # once the stages before it are done

    def snapshot(self) -> Fitted:
        """What `result` would be if the main learner stopped now."""
        return Chain(self._last_stages(lambda message: None)).result()

    def _all_stages(self) -> Stages[Fitted]:
        self.derived = setup = yield from with_derived_columns(self.setup)
        self.main = main = yield from setup.recipe.family.start(setup)
        yield main
        main.release()
        return (yield from self._last_stages(partial(warnings.warn, category=ConvergenceWarning)))

    def _last_stages(self, warn: Warn) -> Stages[Fitted]:
        assert self.main is not None
        learner = self.main.stopped_copy()
        fitted = finalize(self.derived, learner, warn)
        if self.setup.recipe.task == SURVIVAL:
            return replace(fitted, baseline=baseline.from_fit(learner, fitted.module))
        if fitted.encoding.target is not None and fitted.target.has_classes:
            return class_calibration.on_held_out_rows(self.derived, learner, fitted)
        return replace(fitted, uncertainty=(yield from spread.learn(learner, fitted)))
