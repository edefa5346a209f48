"""What the estimators that are one forest share."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabdet.estimators.base import runtime_of
from tabdet.estimators.explained import Explained
from tabdet.readable.node_frame import node_frame
from tabdet.readable.nodes import ReadableForest, leaves_reached


class OfTrees(Explained):
    def apply(self, X: Any) -> np.ndarray:
        """Find the leaf that each row reaches in each tree.

        In a soft forest, a row takes the side of each split that gets most of it.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            Rows with the columns that `fit` had.

        Returns
        -------
        ndarray of int32 of shape (n_rows, n_trees)
            Each leaf's `node` in `trees_to_frame()`.
        """
        values = self._inputs(X, offset=0).values  # No leaf depends on the offset.
        on_cpu = runtime_of(self)._replace(gpu=None)
        return self._result.apply(leaves_reached, values, on_cpu).numpy()

    def trees_to_frame(self) -> Any:
        """List the nodes of all trees, in the columns' own names and units.

        A row goes to the child `left` if its `feature` is at most `threshold`, or its level is
        among `left_levels`. Missing values and unseen levels go to the side that `missing` names.
        For each `output`, `base` and the `value` of each leaf reached add up to the raw score. A
        soft forest's splits also have a `width`, within which a row goes both ways.

        Returns
        -------
        pandas.DataFrame
            A row for each node.
        """
        return node_frame(ReadableForest(self._result))
