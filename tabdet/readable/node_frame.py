"""A forest's nodes as a pandas frame."""

from __future__ import annotations

from functools import cache
from math import nan
from typing import Any

import numpy as np

from tabdet.readable.features import Feature
from tabdet.readable.nodes import ReadableForest, Rule

_DTYPES = {
    **dict.fromkeys(("tree", "member", "round", "output", "node", "depth"), "int64"),
    **dict.fromkeys(("left", "right"), "Int64"),
    **dict.fromkeys(("feature", "threshold", "width", "left_levels", "right_levels"), "object"),
    **dict.fromkeys(("missing", "kind", "columns", "level_values"), "object"),
    **dict.fromkeys(("factor", "value", "base", "gain"), "float64"),
    "count": "int64",
}


def node_frame(forest: ReadableForest) -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("trees_to_frame needs pandas: pip install pandas") from error

    def boxed(value: Any) -> Any:
        if isinstance(value, np.datetime64):
            return pandas.Timestamp(value)
        return pandas.Timedelta(value) if isinstance(value, np.timedelta64) else value

    def cells(rule: Rule | None) -> tuple[Any, ...]:
        if rule is None:
            return (None,) * 9 + (nan,)
        own = rule.feature
        sides = rule.left_levels, rule.right_levels, rule.missing
        about = own.kind, own.columns, level_values(own), own.factor
        return own.name, boxed(rule.threshold), boxed(rule.width), *sides, *about

    level_values = cache(_level_values)
    rows = [
        (
            *(number, tree.member, tree.round, tree.output, at, node.depth),
            *(node.left, node.left and node.left + 1, *cells(node.rule)),
            *(node.value, forest.base[tree.output], node.gain, node.n_rows),
        )
        for number, tree in enumerate(forest)
        for at, node in enumerate(tree.nodes)
    ]
    frame = pandas.DataFrame(rows, columns=list(_DTYPES), dtype=object).astype(_DTYPES)
    return frame if forest.is_soft else frame.drop(columns="width")


def _level_values(feature: Feature) -> dict[str | None, float] | None:
    """What a threshold is compared with, for a feature that has both levels and thresholds."""
    if feature.kind != "statistic" and not feature.is_ordered:
        return None
    return dict(zip((*feature.levels, None), feature.by_level.tolist(), strict=True))
