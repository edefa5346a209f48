"""What the estimators that are one forest share."""

from __future__ import annotations

from typing import Any

from tabdet.estimators.explained import Explained
from tabdet.readable.node_frame import node_frame
from tabdet.readable.nodes import ReadableForest


class OfTrees(Explained):
    def trees_to_frame(self) -> Any:
        """A pandas frame with a row for each node, in the columns' own names and units.

        A row goes to the child `left` if its `feature` is at most `threshold`, or its level is
        among `left_levels`. Missing values and unseen levels go to the side that `missing` names.
        For each `output`, `base` and the `value` of each leaf reached add up to the raw score.
        A soft forest's splits also have a `width`, within which a row goes both ways.
        """
        return node_frame(ReadableForest(self._result))
