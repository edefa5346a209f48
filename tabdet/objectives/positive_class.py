"""Which of two classes is the positive one, where the labels do not say."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.metrics import brier_score_loss

from tabdet.internals import scorer_parts, with_scorer_options
from tabdet.objectives import sklearn_metrics
from tabdet.objectives.sklearn_metrics import Scorer
from tabdet.parallel import workers
from tabdet.table.target import Target

_AFFIRMING = "yes", "y", "true", "t", "1", "pos", "positive"
_MOST_ROWS = 2 / 3


def named_in(scorer: Any, classes: np.ndarray | None) -> Any:
    """A scikit-learn scorer that would look in vain for a label 1 is given the second class."""
    labels = [] if classes is None else classes.tolist()
    if len(labels) == 2 and 1 not in labels and scorer_parts(scorer) and _assuming(scorer):
        return with_scorer_options(scorer, pos_label=labels[1])
    return scorer


def one_sided(choices: list[Any]) -> list[str]:
    """The names of the metrics that score the positive class, and do not say which it is."""
    scorers = filter(None, map(_assuming, choices))
    return [repr(each.name) for each in scorers if each.function is not brier_score_loss]


def warn_if_unclear(
    metrics: list[str], target: Target, y: np.ndarray, is_constrained: bool = False
) -> None:
    """The class of interest is mostly the rare one, as "fraud" is, which sorts before "ok".

    `metrics` are names from `one_sided`. `y` is this worker's, encoded.
    """
    users = [*dict.fromkeys(metrics), *["monotonic_cst"] * is_constrained]
    for at, task in enumerate(target.each_task if users else ()):
        if task.classes is None or len(task.classes) != 2:
            continue
        first, second = task.classes.tolist()
        if first == 1 and metrics:
            warnings.warn(
                f"With the labels 1 and {second!r}, the positive class for {metrics[0]} is "
                f"unclear: tabdet's own metrics take {second!r}, and scikit-learn's scorers take "
                "1. Make y 1 for the class that you mean, and 0 otherwise.",
                stacklevel=1,
            )
        if not isinstance(second, str) or second.lower() in _AFFIRMING:
            continue
        n_first, n_second = (workers.count(int((y[:, at] == code).sum())) for code in (0, 1))
        if n_second > _MOST_ROWS * (n_first + n_second):
            warnings.warn(
                f"The positive class for {' and '.join(users)} is {second!r}, which sorts last, "
                f"but most rows have it. If you mean {first!r}, make y 1 for it and 0 otherwise.",
                stacklevel=1,
            )


def _assuming(choice: Any) -> Scorer | None:
    """The choice as a scorer, if that needs a positive class and names none."""
    scorer = sklearn_metrics.if_stock_form(choice)
    is_unnamed = scorer is not None and scorer.options.get("pos_label") is None
    return scorer if scorer is not None and is_unnamed and scorer.has_positive_class else None
