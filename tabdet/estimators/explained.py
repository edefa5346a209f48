"""What the estimators that give SHAP values share."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabdet import explanation
from tabdet.estimators.base import runtime_of
from tabdet.estimators.supervised import Supervised
from tabdet.parallel import threads
from tabdet.readable.features import column_names, output_names
from tabdet.readable.shown_rows import shown_rows


class Explained(Supervised):
    def explain(self, X: Any) -> np.ndarray:
        """Compute SHAP values, which say how much each column adds to each prediction.

        With `expected_value_` they add up to the raw score: a prediction or its logarithm, log
        odds, or logits. An `offset_column` has a value of its own, and `offset=` is no part of
        them. They are exact for trees. In a blend, a network's part is estimated by sampling.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.

        Returns
        -------
        ndarray of shape (n_rows, n_columns) or (n_rows, n_columns, n_outputs)
            The last axis is there for several targets, or for three or more classes.
        """
        X = self._result.table_of(X)
        with threads.limited_to(runtime_of(self).n_threads):
            values = explanation.explain(self.module_, self._encode(X))
        offsets = self._result.encoding.offset_columns
        if offsets.positions:
            values, outputs = offsets.widen(values, 1), list(range(len(offsets.positions)))
            values[:, list(offsets.positions), outputs] = torch.from_numpy(offsets.read(X))
        return self._without_lone_output(values)

    def to_shap(self, X: Any) -> Any:
        """Give the SHAP values of `explain` in the form that the package shap plots.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.

        Returns
        -------
        shap.Explanation
            Its `display_data` has the columns' own values. Its `data` has numbers for them: a
            category's position among its levels, a date in years, and a duration in seconds.
        """
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs the package shap: pip install shap") from error
        X = self._result.table_of(X)
        values, encoding = self.explain(X), self._result.encoding
        data, display_data = shown_rows(encoding.columns, X)
        outputs = output_names(self._target)
        return shap.Explanation(
            values,
            base_values=np.full((len(values), *values.shape[2:]), self.expected_value_),
            data=data,
            display_data=display_data,
            feature_names=column_names(encoding),
            output_names=outputs if values.ndim == 3 else outputs[0],
        )

    @property
    def expected_value_(self) -> Any:
        """float or ndarray of shape (n_outputs,): The base that SHAP values are added to.

        It is the raw score of a row of which nothing is known. For trees, that is the mean of the
        leaves, weighted by their training rows.
        """
        return self._without_lone_output(explanation.expected_value(self.module_))[()]

    def _without_lone_output(self, values: Tensor) -> np.ndarray:
        return (values[..., 0] if values.shape[-1] == 1 and self._target.flat else values).numpy()
